"""Units of measurement and currencies, as English words. A `|` marks where a plural adds "s"."""

import re

_PREFIXES = {
    "p": "pico",
    "n": "nano",
    "μ": "micro",
    "u": "micro",
    "m": "milli",
    "c": "centi",
    "d": "deci",
    "k": "kilo",
    "M": "mega",
    "G": "giga",
    "T": "tera",
}
# Each symbol's name, and the prefixes that are in common use with it.
_PREFIXED_UNITS = {
    "m": ("meter|", "nμumck"),
    "g": ("gram|", "pnμumk"),
    "l": ("liter|", "μumcd"),
    "L": ("liter|", "μumcd"),
    "s": ("second|", "nμm"),
    "mol": ("mole|", "nμum"),
    "Hz": ("hertz", "kMGT"),
    "B": ("byte|", "kMGT"),
    "b": ("bit|", "kMG"),
    "bps": ("bit| per second", "kMG"),
    "W": ("watt|", "μmkMG"),
    "Wh": ("watt hour|", "kMGT"),
    "V": ("volt|", "μmk"),
    "A": ("amp|", "μm"),
    "Ah": ("amp hour|", "m"),
    "F": ("farad|", "pnμ"),
    "J": ("joule|", "kM"),
    "Pa": ("pascal|", "kM"),
    "Ω": ("ohm|", "mkM"),
    "Sv": ("sievert|", "μm"),
    "cal": ("calorie|", "k"),
}
_JOINED_NAMES = ("meter|", "gram|", "liter|", "second|", "byte|", "bit|", "watt|")
UNITS = (
    {
        prefix + symbol: _PREFIXES[prefix] + ("" if name in _JOINED_NAMES else " ") + name
        for symbol, (name, prefixes) in _PREFIXED_UNITS.items()
        for prefix in prefixes
    }
    | {symbol: name for symbol, (name, _) in _PREFIXED_UNITS.items() if symbol not in "AFBbJ"}
    | {
        "mcg": "microgram|",
        "nM": "nanomolar",
        "μM": "micromolar",
        "mM": "millimolar",
        "IU": "international unit|",
        "mmHg": "millimeter| of mercury",
        "KB": "kilobyte|",
        "mph": "mile| per hour",
        "kph": "kilometer| per hour",
        "mi": "mile|",
        "yd": "yard|",
        "ft": "foot|",
        "lb": "pound|",
        "lbs": "pound|",
        "oz": "ounce|",
        "tsp": "teaspoon|",
        "tbsp": "tablespoon|",
        "sec": "second|",
        "min": "minute|",
        "mins": "minute|",
        "h": "hour|",
        "hr": "hour|",
        "hrs": "hour|",
        "yr": "year|",
        "yrs": "year|",
        "dB": "decibel|",
        "°C": "degree| celsius",
        "° C": "degree| celsius",
        "°F": "degree| fahrenheit",
        "° F": "degree| fahrenheit",
        "°": "degree|",
        "¢": "cent|",
    }
)
CURRENCIES = {
    "$": ("dollar|", "cent|"),
    "£": ("pound|", "penny|"),
    "€": ("euro|", "cent|"),
    "₹": ("rupee|", "paisa|"),
    "¥": ("yen", ""),
    "₩": ("won", ""),
    "₽": ("ruble|", ""),
    "₺": ("lira", ""),
    "₪": ("shekel|", ""),
    "₫": ("dong", ""),
    "₦": ("naira", ""),
    "₱": ("peso|", ""),
    "₴": ("hryvnia|", ""),
    "฿": ("baht", ""),
    "₿": ("bitcoin|", ""),
    "US$": ("U.S dollar|", "cent|"),
    "A$": ("australian dollar|", "cent|"),
    "AU$": ("australian dollar|", "cent|"),
    "C$": ("canadian dollar|", "cent|"),
    "CA$": ("canadian dollar|", "cent|"),
    "NZ$": ("new zealand dollar|", "cent|"),
    "HK$": ("hong kong dollar|", "cent|"),
    "R$": ("brazilian real|", ""),
}
"""The names of the main unit and of its hundredth, if that is in use."""
_IRREGULAR_PLURALS = {"foot|": "feet", "penny|": "pence", "paisa|": "paise", "inch|": "inches"}

_UNIT = "(?:" + "|".join(sorted(UNITS, key=len, reverse=True)) + ")"
_POWER = r"(?:\^[23](?![\d.]\d|\d)|(?<=m)[23])"
_PERIOD = "(?:second|minute|hour|day|night|week|month|year|dose|person|share|unit|gallon|mile)"
DENOMINATOR_PATTERN = rf"(?: ?/ ?(?:{_UNIT}{_POWER}?|{_PERIOD})(?![A-Za-z\d]))"
# Without a space these letters are labels or plurals, as in 2L and 747s, and stay letters.
UNIT_PATTERN = rf"(?![slLhVW]\b(?<=\d.)){_UNIT}{_POWER}?(?:(?<=°)|(?![A-Za-z\d]|'[a-z]|\.[a-z]\b))"


def inflect_name(name: str, *, plural: bool) -> str:
    """Return the singular or the plural of a unit's `name`."""
    if not plural:
        return name.replace("|", "")
    return _IRREGULAR_PLURALS.get(name) or name.replace("|", "s")


def verbalize_unit(unit: str, *, plural: bool) -> str:
    """Return the words for a `unit` with optional powers and denominators, such as `kg/m^2`."""
    numerator, *denominators = (part.strip() for part in unit.split("/"))
    parts = [_verbalize_factor(part, plural=False) for part in denominators]
    return " per ".join([_verbalize_factor(numerator, plural=plural), *parts])


def _verbalize_factor(factor: str, *, plural: bool) -> str:
    symbol = re.sub(r"\^?[23]$", "", factor)
    name = inflect_name(UNITS.get(symbol, symbol), plural=plural)
    if symbol == factor:
        return name
    prefix, suffix = ("square", "squared") if factor[-1] == "2" else ("cubic", "cubed")
    is_length = re.search("meter|foot|feet|mile|yard", name)
    return f"{prefix} {name}" if is_length else f"{name} {suffix}"
