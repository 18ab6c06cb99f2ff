"""What one cell means, whether it comes from a file, a DataFrame or a dict.

A number or a date has two readings, one for each way to spell it. One that is impossible is NaN.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import math
import numbers
import re
import unicodedata

import numpy as np

DAY = 86_400
BLANKS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "-", "?", ".")
"""The keys that stand for no value among numbers and dates."""

_NEITHER = (math.nan, math.nan)
_TRUTHS = {"true": "1", "false": "0"}
_REPAIRS = {0: None, 0xFEFF: None, 0x200B: None, 0x2212: "-", 0x2019: "'"}
_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,(?!\d{3}$)\d+)(e[-+]?\d{1,2})?", re.ASCII)
# A list, since other letters before a number make a name, such as SKU 12.
_CURRENCY_CODES = (
    "aed ars aud bdt bgn brl cad chf clp cny cop czk dkk egp eur gbp hkd huf idr ils inr isk jpy "
    "kes krw mxn myr ngn nok nzd php pkr pln qar rmb ron rub sar sek sgd thb try twd uah usd vnd "
    "zar"
)
CURRENCY = re.compile(
    rf"(?:us|ca?|au?|nz|hk|mx|nt|r|s)?\$|[€£¥₹₩₽₺₪₫₱₦฿₴]|{_CURRENCY_CODES.replace(' ', '|')}"
    r"|(?:kr|rs|rp|fr)(?:\.|\b)"
)
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)(?P<currency>{CURRENCY.pattern}|) ?(?P<late_sign>-?)"
    r"(?P<digits>[\d.,' ]*\d\.?)"
    r"(?P<power>e[-+]?\d+)? ?(?P<unit>[^\d .,+-]\D{0,11}[23]?)?",
    re.ASCII,
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
} | {f"q{quarter}": 3 * quarter - 2 for quarter in (1, 2, 3, 4)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_CLOCK = re.compile(
    r"(?:^|,? |t)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d)?)?$"
)
_DAYS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)",
        r"(?P<year>(19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<year>(19|20)\d\d)[-/](?P<month>\d\d)",
        r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})(?P<swaps>)",
        r"(?P<month>\d\d?)[-/](?P<year>(19|20)\d\d)",
        r"(?P<year>(19|20)\d\d)[- ]?(?P<month>q[1-4]|[a-z]+)",
        r"(?P<day>\d\d?)([-/.])(?P<month>\d\d?)\2(?P<year>\d\d)(?P<swaps>)",
        r"(?P<day>\d\d?)(st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(st|nd|rd|th)?,? (?P<year>\d{4})",
        r"(?P<month>q[1-4]|[a-z]+)\.?[-/ ](?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.?([-/]| ?')(?P<year>\d\d)",
    )
]
_EPOCH = datetime.datetime(1970, 1, 1)


def tidy(text: str) -> str:
    """`text` without what nobody sees: padding, doubled spaces, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_REPAIRS).split())


def name_key(name: str) -> str:
    """What two spellings of a column's name share."""
    return _folded(name.replace("_", " "))


def key(cell: object) -> str:
    """What all spellings of a category share, such as 1, 1.0, " 01" and True. Empty is ""."""
    text = _folded(as_text(cell))
    if _PLAIN.fullmatch(text):
        return format(_EXACT.plus(decimal.Decimal(text.replace(",", "."))).normalize(_EXACT), "f")
    text = text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text
    return _TRUTHS.get(text, text)


def as_text(cell: object) -> str:
    """A cell as a file would hold it."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return ""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("datetime64[us]").item()
    if isinstance(cell, np.timedelta64):
        cell = cell.astype("timedelta64[us]").item()
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    return str(cell).removesuffix(" 00:00:00")


def number(cell: object) -> tuple[float, float, str]:
    """The value with a decimal point, the value with a decimal comma, and any unit."""
    if isinstance(cell, float):
        return cell, cell, ""
    if not isinstance(cell, str):
        is_real = isinstance(cell, (numbers.Real, decimal.Decimal, np.bool_, datetime.timedelta))
        value = float(key(cell) or "nan") if is_real else math.nan
        return value, value, ""
    text = _folded(cell)
    if text.lstrip("+-") in ("inf", "infinity"):
        return math.inf, math.inf, ""
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if not (match := _NUMBER.fullmatch(_TRUTHS.get(text, text))):
        return *_NEITHER, ""
    sign = -1 if "-" in (match["sign"], match["late_sign"]) else 1
    point, comma = (_value(match["digits"], mark, match["power"] or "") for mark in ".,")
    return sign * point, sign * comma, match["currency"].rstrip(".") + (match["unit"] or "")


def moment(cell: object) -> tuple[float, float]:
    """Seconds since 1970 with the day first, and with the month first. A zone becomes UTC."""
    if isinstance(cell, str) and _ISO.fullmatch(cell):  # the usual case skips the patterns
        with contextlib.suppress(ValueError):
            cell = datetime.datetime.fromisoformat(cell)
    if isinstance(cell, datetime.datetime) and cell == cell:
        utc = (cell if cell.tzinfo else cell.replace(tzinfo=datetime.timezone.utc)).timestamp()
        return utc, utc
    text = _WEEKDAY.sub("", _folded(cell) if isinstance(cell, str) else key(cell))
    seconds = 0.0
    if clock := _CLOCK.search(text):
        text, seconds = text[: clock.start()] or "1970-01-01", _seconds(*clock.groups(""))
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DAYS)), None)
    if match is None:
        return _NEITHER
    parts = match.groupdict()
    year, day = int(parts["year"]), int(parts.get("day", 1))
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as in POSIX
    name = parts["month"]
    month = int(name) if name.isdecimal() else _MONTH_NUMBERS.get(name, 0)
    first = _midnight(year, month, day) + seconds
    return first, _midnight(year, day, month) + seconds if "swaps" in parts else first


def _folded(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return " ".join(text.lower().split())
    return tidy(unicodedata.normalize("NFKC", text).casefold())


def _value(digits: str, mark: str, power: str) -> float:
    if not _DIGITS[mark].fullmatch(digits):
        return math.nan
    whole, _, fraction = digits.partition(mark)
    if power and whole and not whole.isdecimal():
        return math.nan
    return float(f"{''.join(filter(str.isdecimal, whole))}.{fraction}{power}")


def _seconds(hour: str, minute: str, second: str, half: str, zone: str, zone_minutes: str) -> float:
    if int(hour) > (12 if half else 24) or int(minute) > 59:
        return math.nan
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    offset = 60 * int(zone or 0) + int(zone[:1] + (zone_minutes or "0"))
    return 60 * (60 * hours + int(minute) - offset) + float(second or 0)


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return (datetime.datetime(year, month, day) - _EPOCH).total_seconds()
    except ValueError:
        return math.nan
