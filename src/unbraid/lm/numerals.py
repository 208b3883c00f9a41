"""Numbers, dates, times, amounts of money and measurements, as American English words."""

import re
from collections.abc import Callable
from functools import partial

from ..errors import require_extra
from .units import CURRENCIES, DENOMINATOR_PATTERN, UNIT_PATTERN, inflect_name, verbalize_unit

with require_extra("codec"):
    from num2words import num2words

MAX_CARDINAL_DIGITS = 15
"""Longer integers are read digit by digit."""

SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
MONTHS = (
    "January February March April May June July August September October November December"
).split()
_IDIOMS_WITH_SLASH = {("24", "7"), ("50", "50"), ("20", "20"), ("9", "11")}

_INTEGER = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,40})"
_NUMBER = rf"(?:{_INTEGER}(?:\.\d{{1,40}})?|(?<![A-Za-z\d.])\.\d{{1,40}})"
_START, _END = r"(?<!\d)(?<!\d[.,:/])", r"(?![.,:/]?\d)"  # the boundaries of a whole number
_MONTH = "|".join(f"{name}|{name[:3]}\\.?" for name in MONTHS) + r"|Sept\.?"
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_CURRENCY_SIGN = "[" + "".join(sign for sign in CURRENCIES if len(sign) == 1) + "]"
_CURRENCY = rf"(?:\b(?:US|AU?|CA?|NZ|HK|R)\$|{_CURRENCY_SIGN})"
_SCALE = r"(?: ?(thousand|[mb]illion|trillion|lakh|crore|[mb]n|[kKmMbB])\b)?"
_QUANTITY_SUFFIX = rf" ?(?:%|{_CURRENCY_SIGN}|{UNIT_PATTERN})"


def verbalize_numbers(text: str) -> str:
    """Replace every digit of `text` with words. The first rule that matches a span reads it."""
    for pattern, rewrite in _RULES:
        text = pattern.sub(partial(_apply_rule, rewrite), text)
    return text


def _apply_rule(rewrite: Callable[..., str], match: re.Match[str]) -> str:
    replacement = rewrite(*match.groups(""))
    # Digits that a rule leaves for later rules must stay adjacent to their sign and their unit.
    prefix = "" if re.match(r"[\d.]", replacement) else " "
    return prefix + replacement + ("" if replacement[-1:].isdigit() else " ")


def _verbalize_integer(digits: str, form: str = "cardinal") -> str:
    return num2words(int(digits.replace(",", "")), to=form).replace(",", "")


def _verbalize_ordinal(digits: str) -> str:
    return _verbalize_integer(digits, "ordinal")


def _verbalize_year(digits: str) -> str:
    return _verbalize_integer(digits, "year")


def _verbalize_digits(digits: str) -> str:
    return " ".join(map(_verbalize_integer, filter(str.isdigit, digits)))


def _verbalize_digit_groups(text: str) -> str:
    return ", ".join(map(_verbalize_digits, re.findall(r"\d+", text)))


def _verbalize_number(text: str) -> str:
    whole, _, decimals = text.replace(",", "").partition(".")
    is_identifier = len(whole) > MAX_CARDINAL_DIGITS or whole.startswith("0") or not whole
    words = _verbalize_digits(whole) if is_identifier else _verbalize_integer(whole)
    return f"{words} point {_verbalize_digits(decimals)}" if decimals else words


def _remove_separators(text: str) -> str:
    """Return the digits of `text` with commas, which keep them from being read as a year."""
    return f"{int(re.sub(r'[^0-9]', '', text)):,}"


def _verbalize_decade(digits: str) -> str:
    return re.sub("y$", "ie", _verbalize_year(digits)) + "s"


def _get_month_name(abbreviation: str) -> str:
    return next(month for month in MONTHS if month[:3] == abbreviation[:3])


def _verbalize_date(year: str, month: str, day: str) -> str:
    return f"{MONTHS[int(month) - 1]} {_verbalize_ordinal(day)}, {_verbalize_year(year)}"


def _verbalize_month_and_days(month: str, day: str, last_day: str) -> str:
    days = " to ".join(map(_verbalize_ordinal, filter(None, [day, last_day])))
    return f"{_get_month_name(month)} {days}"


def _verbalize_time(hour: str, minutes: str, seconds: str, meridiem: str) -> str:
    if int(minutes or 0):
        after_hour = ("oh " if minutes < "10" else "") + _verbalize_integer(minutes)
    else:
        after_hour = "" if meridiem else "o'clock" if 0 < int(hour) < 13 else "hundred"
    if float(seconds or 0):
        after_hour += f" and {_verbalize_quantity(seconds.removeprefix('0'), 'second|')}"
    return f"{_verbalize_integer(hour)} {after_hour} {meridiem and meridiem.upper() + '.M'}"


def _verbalize_quantity(amount: str, name: str) -> str:
    return f"{_verbalize_number(amount)} {inflect_name(name, plural=amount != '1')}"


def _verbalize_money(
    sign: str, amount: str, upper_amount: str, scale: str, denominators: str
) -> str:
    unit, subunit = CURRENCIES[sign]
    whole, _, decimals = amount.partition(".")
    if scale or upper_amount or len(decimals) != 2 or not subunit:
        numbers = " to ".join(map(_verbalize_number, filter(None, [amount, upper_amount])))
        name = inflect_name(unit, plural=amount != "1" or bool(scale or upper_amount))
        words = f"{numbers} {SCALES.get(scale.lower(), scale)} {name}"
    else:
        parts = [_verbalize_quantity(whole, unit)] if whole.strip("0") else []
        parts += [_verbalize_quantity(decimals.lstrip("0"), subunit)] if int(decimals) else []
        words = " and ".join(parts) or _verbalize_quantity("0", unit)
    return f"{words} {verbalize_unit(denominators, plural=False)}"


def _verbalize_measurement(amount: str, separator: str, unit: str) -> str:
    is_singular = amount == "1" or separator == "-" or re.fullmatch(r"\d/\d+", amount)
    number = amount if "/" in amount else _verbalize_number(amount)  # a later rule reads fractions
    return f"{number} {verbalize_unit(unit, plural=not is_singular)}"


def _verbalize_power(sign: str, exponent: str) -> str:
    if not sign and exponent in ("2", "3"):
        return "squared" if exponent == "2" else "cubed"
    sign_word = {"": "", "+": "plus"}.get(sign, "minus")
    return f"to the power of {sign_word} {exponent and _verbalize_number(exponent)}"


def _verbalize_scientific(mantissa: str, sign: str, exponent: str) -> str:
    # The exponent stays in digits, so that a unit after it is recognized.
    power = _verbalize_power(sign.strip("+"), "")
    return f"{_verbalize_number(mantissa)} times ten {power} {int(exponent)}"


def _verbalize_fraction(whole: str, numerator: str, denominator: str) -> str:
    if (numerator, denominator) in _IDIOMS_WITH_SLASH:
        return f"{whole} {numerator} {denominator}"
    is_common = int(denominator) <= 64 or denominator in ("100", "1000")
    if int(numerator) >= int(denominator) or not is_common:
        ratio = f"{_verbalize_number(numerator)} over {_verbalize_number(denominator)}"
        return f"{whole and whole + ','} {ratio}"
    name = {"2": "half", "4": "quarter"}.get(denominator, _verbalize_ordinal(denominator))
    count = "a" if whole and numerator == "1" and name[0] != "e" else _verbalize_integer(numerator)
    plural = "s" * (numerator != "1")
    return f"{whole and whole + ' and'} {count} {name.removeprefix('one ')}{plural}"


def _verbalize_spaced_dash(left: str, right: str) -> str:
    """Read "10 - 4" as a subtraction, and "4 - 10" and "1990 - 95" as ranges."""
    is_subtraction = int(left) > int(right) and not re.fullmatch(r"1[89]\d\d|20\d\d", left)
    return f"{left} {'minus' if is_subtraction else 'to'} {right}"


_PATTERNS: list[tuple[str, Callable[..., str]]] = [
    # Dates and identifiers, whose hyphens and slashes are not operators.
    (rf"\b([12]\d{{3}})[-/](0[1-9]|1[0-2])[-/]({_DAY})(?:\b|T(?=\d))", _verbalize_date),
    (
        rf"\b(0?[1-9]|1[0-2])[-/]({_DAY})[-/]([12]\d{{3}})\b",
        lambda m, d, y: _verbalize_date(y, m, d),
    ),
    (
        rf"\b({_DAY})[-/.](0?[1-9]|1[0-2])[-/.]([12]\d{{3}})\b",
        lambda d, m, y: _verbalize_date(y, m, d),
    ),
    (
        rf"\b({_MONTH}) ({_DAY})(?:st|nd|rd|th)?(?:[-–]({_DAY})(?:st|nd|rd|th)?)?\b{_END}",
        _verbalize_month_and_days,
    ),
    (rf"{_START}(\d{{1,9}}(?:-\d{{1,9}}){{2,9}}){_END}", _verbalize_digit_groups),
    (
        rf"((?:\(\d{{3}}\) ?|\b\d{{3}} )?{_START}\d{{3}}-\d{{4}}|\b\d{{3}}[ .]\d{{3}}[ .]\d{{4}})"
        rf"\b(?<!00)(?!{_QUANTITY_SUFFIX})",
        _verbalize_digit_groups,
    ),
    # Other conventions for digit groups and decimals, rewritten in the American one.
    (rf"{_START}([1-9]\d?(?:,\d\d){{1,4}},\d{{3}})(?!,?\d)", _remove_separators),
    (
        rf"{_START}([1-9]\d{{0,2}}(?:[. ]\d{{3}}){{1,4}}),(\d\d?){_END}",
        lambda whole, decimals: f"{_remove_separators(whole)}.{decimals}",
    ),
    (rf"{_START}(?<!\d )([1-9]\d{{0,2}}(?:[ ']\d{{3}}){{1,9}})(?! ?\d|/\d)", _remove_separators),
    (rf"{_START}([1-9]\d{{0,2}}(?:\.\d{{3}}){{1,3}}\.000){_END}", _remove_separators),
    (
        rf"{_START}(?:(?<={_CURRENCY_SIGN})|(?=0,|[\d,]{{3,30}}{_QUANTITY_SUFFIX}))"
        rf"({_INTEGER}|0(?=,\d{{3}})),(\d\d?|(?<=\b0,)\d{{3,9}}){_END}",
        lambda whole, decimals: f"{whole}.{decimals}",
    ),
    # Money, which is read before ranges because one sign can apply to both of their bounds.
    (rf"({_CURRENCY})[-−](?=\.?\d)", lambda sign: f"minus {sign}"),
    (rf"(?:(?<=[\dkKmM])|(?<=illion)|(?<=\dbn))(?:[-–]| [-–] )(?={_CURRENCY})", lambda: "to"),
    (rf"(?<![\w-])[-–](?={_CURRENCY} ?\.?\d)", lambda: "minus"),
    (
        rf"(?<!\d)({_CURRENCY}) ?({_NUMBER})(?:[-–]({_NUMBER}))?{_SCALE}({DENOMINATOR_PATTERN}*)",
        _verbalize_money,
    ),
    # Ranges and signs.
    (rf"(?<![\w.])({_NUMBER})[eE]([-−+]?)(\d{{1,3}})\b", _verbalize_scientific),
    (rf"{_START}(\d{{1,15}}) - (\d{{1,15}}){_END}(?! ?[apAP]\.?[mM]\b)", _verbalize_spaced_dash),
    (
        rf"(\d ?(?:%|[apAP]\.?[mM]\.?|st|nd|rd|th|s|{_CURRENCY_SIGN}|{UNIT_PATTERN})??)"
        r"(?:[-–]| [-–] )(?=[-−]?\.?\d)",
        lambda lower_bound: f"{lower_bound} to",
    ),
    (rf"\b({_WEEKDAY}|{_MONTH}) ?[-–] ?(?=(?:{_WEEKDAY}|{_MONTH})\b)", lambda start: f"{start} to"),
    (r"(?<![\w^-])[-–](?=\.?\d)", lambda: "minus"),
    # Days, times and ratios.
    (
        rf"\b(?:[Tt]he )?{_START}({_DAY})(?:st|nd|rd|th)? (?:of )?({_MONTH})(?![a-z])",
        lambda day, month: f"the {_verbalize_ordinal(day)} of {_get_month_name(month)}",
    ),
    (
        rf"\b{_START}(1[0-2]|0?[1-9])(?:[:.]([0-5]\d)(?::([0-5]\d))?)? ?([apAP])\.?[mM]\b"
        r"(?:\.(?! [A-Z]))?",
        _verbalize_time,
    ),
    (rf"\b{_START}([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\b{_END}()", _verbalize_time),
    (r"(?<=\d):(?=\d)", lambda: "to"),
    # Measurements.
    (
        rf"({_NUMBER}){_SCALE} ?({_CURRENCY_SIGN})({DENOMINATOR_PATTERN}*)",
        lambda amount, scale, sign, per: _verbalize_money(sign, amount, "", scale, per),
    ),
    (f"({_CURRENCY})", lambda sign: inflect_name(CURRENCIES[sign][0], plural=True)),
    (r"\b(1[1-9]\d0|20\d0|[2-9]0)'?s\b", _verbalize_decade),
    (
        rf"(\d)° ?(\d\d?)['′](?: ?({_NUMBER})(?:[\"″]|''))?",
        lambda digit, minutes, seconds: (
            f"{digit}° {_verbalize_quantity(minutes, 'minute|')} "
            + (seconds and _verbalize_quantity(seconds, "second|"))
        ),
    ),
    (
        rf"\b(\d\d?)['′] ?(\d\d?(?:\.\d)?)(?:[\"″]|''|\b{_END})",
        lambda feet, inches: (
            f"{_verbalize_quantity(feet, 'foot|')} {_verbalize_quantity(inches, 'inch|')}"
        ),
    ),
    (r"(?<=\d)′", lambda: "feet"),
    (r"(?<=\d)″", lambda: "inches"),
    (
        rf"\^\(?([-−+]?)({_NUMBER})\)? ?({UNIT_PATTERN}{DENOMINATOR_PATTERN}*)",
        lambda sign, exponent, unit: (
            f"{_verbalize_power(sign, exponent)} {verbalize_unit(unit, plural=True)}"
        ),
    ),
    (
        rf"((?:\d{{1,3}} )?\d{{1,4}}/\d{{1,4}}|{_NUMBER})([ -]?)"
        rf"({UNIT_PATTERN}{DENOMINATOR_PATTERN}*)",
        _verbalize_measurement,
    ),
    (
        rf"(?<![A-Za-z])((?=μ|[a-zA-Z]{{2,4}}/|[ck]?m\^){UNIT_PATTERN}{DENOMINATOR_PATTERN}*)",
        lambda unit: verbalize_unit(unit, plural=True),
    ),
    (
        rf"(?<=[\w%])((?:(?<=[\d%])|(?<=[a-z]{{2}}s)){DENOMINATOR_PATTERN}+)",
        lambda denominators: verbalize_unit(denominators, plural=False),
    ),
    (rf"(?<=[\w) ])\^ ?([-−+]?)(?:({_NUMBER})|(?=[A-Za-z(]))", _verbalize_power),
    # Plain numbers.
    (
        r"\b(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:st|nd|rd|th|ST|ND|RD|TH)\b('s\b)?",
        lambda digits, possessive: _verbalize_ordinal(digits) + possessive,
    ),
    (
        rf"\b{_START}(?!(?:19|20)\d\d/)(?:(\d{{1,3}}) )?([1-9]\d{{0,8}})/([1-9]\d{{0,8}}){_END}",
        _verbalize_fraction,
    ),
    (
        r"(\d{1,9}(?:\.\d{1,9}){2,9})",
        lambda version: " point ".join(map(_verbalize_number, version.split("."))),
    ),
    (r"(?<![\d.,])(1[1-9]\d\d|20\d\d)(?![.,]?\d| ?%)", _verbalize_year),
    (f"({_NUMBER})", _verbalize_number),
]
_RULES = [(re.compile(pattern, re.ASCII), rewrite) for pattern, rewrite in _PATTERNS]
