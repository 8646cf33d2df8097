"""A folder for each experiment. Only its ``job.py`` may import torch."""
