from interp.experiments.saved import load_result as load_result
from interp.experiments.saved import result_kinds as result_kinds
