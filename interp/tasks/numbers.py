"""Numbers in one spelling, so that each is compared whole."""

import re
import unicodedata

# No-break and thin spaces, and LaTeX's separators.
_SEPARATOR = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f'’_]|\{,\}|\\,)(?=\d{3}(?!\d))")
_SPACED = r"(?<![\d.,])\d{1,%d}(?: \d{3})+(?!\d)"
_NUMBER = re.compile(r"((?<![a-zA-Z\d)%-])[-−])?((?:(?<![\w.])\.)?\d+(?:[.,:/]\d+)*)")
# Groups of thousands, and any fraction.
_GROUPED = (
    r"([1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.(\d+))?",
    r"([1-9]\d{0,2}(?:\.\d{3})+),(\d+)",
    r"([1-9]\d{0,2}(?:\.\d{3}){2,})()",
    r"(\d*)\.(\d+)",
    r"(\d+),(\d\d?)",
)


def readings(text: str) -> set[str]:
    """The text with each number as one word: 5,270 as 5270, and -12.50 as minus12point5.

    There are two where it is open whether "123 456" is one number.
    """
    # The full-width comma parts clauses, and never thousands.
    text = unicodedata.normalize("NFKC", _SEPARATOR.sub(",", text).replace("，", ", "))
    joined = (re.sub(_SPACED % most, lambda x: x[0].replace(" ", ","), text) for most in (2, 3))
    return {_NUMBER.sub(lambda x: "minus" * bool(x[1]) + _as_word(x[2]), each) for each in joined}


def _as_word(number: str) -> str:
    for form in _GROUPED:
        if found := re.fullmatch(form, number):
            whole, fraction = re.sub(r"\D", "", found[1]) or "0", (found[2] or "").rstrip("0")
            return whole + (f"point{fraction}" if fraction else "")
    if "," in number:  # A list
        return ",".join(map(_as_word, number.split(",")))
    if number.count("/") > 1:  # A date
        return number
    return number.replace(".", "point").replace(":", "colon").replace("/", "over")
