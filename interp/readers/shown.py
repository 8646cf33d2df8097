"""A spreadsheet's numbers and dates as it shows them."""

import re
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

# These follow the reader's locale, so no one spelling is right.
_LOCAL = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "dddd": "%A"}
_DATE_PARTS |= {"ddd": "%a", "dd": "%d", "hh": "%H", "nn": "%M", "ss": "%S", "am/pm": "%p"}
_LITERAL = r'"[^"]*"|\\.'
_NUMBER = re.compile(rf"((?:{_LITERAL}|[^0#?])*)([#0,]+)(?:\.([0#]+))?((?:{_LITERAL}|[^0#?,])*)")


def as_shown(value: Any, form: str) -> Any:
    """``form`` is Excel's number format. Raises ValueError for one that is not understood."""
    # Of its brackets, only a currency's sign is shown. _x and *x are padding.
    form = re.sub(r"\[\$([^]-]*)[^]]*\]", r'"\1"', _LOCAL.get(form, form))
    sections = re.sub(r"\[[A-Za-z]{3,}\]|[_*].", "", form).split(";")
    if isinstance(value, date | time):
        return _date(value, sections[0])
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if sections[0].lower() in ("general", "@"):
        return value if isinstance(value, int) else f"{value:.15g}"
    has_own_sign = value < 0 and len(sections) > 1
    if not (parts := _NUMBER.fullmatch(sections[has_own_sign])):
        raise ValueError(form)
    before, whole, fraction, after = parts.groups("")
    number = Decimal(repr(abs(value))) * (100 if "%" in re.sub(_LITERAL, "", after) else 1)
    number = number.quantize(Decimal(1).scaleb(-len(fraction)), ROUND_HALF_UP)
    digits, _, decimals = f"{number:{',' * (',' in whole)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(fraction.count("0"), "0")
    text = digits.zfill(whole.count("0")) + (decimals and f".{decimals}")
    return f"{'-' * (value < 0 and not has_own_sign)}{_plain(before)}{text}{_plain(after)}".strip()


def _plain(literal: str) -> str:
    return re.sub(r'\\(.)|"', r"\1", literal)


def _date(value: date | time, form: str) -> str:
    if isinstance(value, datetime) and value.time() == time() and "yyyy-mm-dd" in form.lower():
        return value.date().isoformat()
    # An m beside hours or seconds is minutes.
    form = re.sub(r"(?i)(?<=h:)m+|m+(?=:s)", lambda found: "n" * len(found[0]), form)
    parts = _DATE_PARTS | ({"hh": "%I"} if "am/pm" in form.lower() else {})

    def spelt(found: re.Match[str]) -> str:
        part = found[0].lower()
        if part[0] in '"\\':
            return _plain(found[0])
        if part not in parts and 2 * part not in parts:
            raise ValueError(form)
        return (
            value.strftime(parts[part])
            if part in parts
            else str(int(value.strftime(parts[2 * part])))
        )

    return re.sub(rf"(?i){_LITERAL}|am/pm|y+|m+|d+|h+|n+|s+", spelt, form)
