"""How numbers, truth values, dates and missing values are spelled in text."""

import re

from pccore.circuit.columns import Label

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"})
# Among words these are often categories; among numbers they can only mean missing.
NO_NUMBER = MISSING | {"none", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "n.a."}
TRUTH = {"false": False, "true": True}

NUMBER = re.compile(r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$")
COMMA_NUMBER = re.compile(NUMBER.pattern.replace(r"\.", ","))
FORMATTED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}(]?[$€£¥]?\s?-?\d+([.,]\d+|['\s]\d{3})*\s?[%$€£¥]?\)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"(?i)(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2(\d\d){{1,2}}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([ T,]+\d\d?:.*)?"
)
IDENTIFIER = re.compile(r"(?i:(.*[_ .-])?(id|uuid|guid)|index|key|rowid|unnamed: 0|__index_level_\d+__)|.*[a-z]I[dD]")

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def as_number(label: Label) -> float | None:
    if not isinstance(label, str):
        return float(label)
    text = label.strip().lower()
    return float(text) if NUMBER.match(text) else TRUTH.get(text)


def plain(number: float) -> int | float:
    return int(number) if float(number).is_integer() and abs(number) < 2**63 else float(number)


def escape_formula(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text."""
    return "'" + text if _FORMULA.match(text) and not NUMBER.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
