"""A model that knows nothing of this package: chunk pooling beside a sliding window."""

import re
from pathlib import Path

_PAGE = Path(__file__).parents[2] / "docs" / "own-model.md"
_names = {"__name__": __name__}
exec(re.findall(r"```python\n(.*?)```", _PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], _names)
LM = _names["LM"]
