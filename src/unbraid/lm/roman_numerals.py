"""Roman numerals, which only their context distinguishes from initials such as IV, XL and CD."""

import re

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_VALID_NUMERAL = re.compile(r"M{0,3}(?:CM|CD|D?C{0,3})(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})")
# These nouns are never labelled with letters, so that C after them is 100.
_NUMBERED_NOUNS = set("chapter psalm canto sonnet volume vol article bowl olympiad year".split())
# These are labelled with letters too (Part C), so that only I, V, X and XL to LXXXIX are numerals.
_LABELLED_NOUNS = set(
    "part book act scene war section type phase stage class grade level title figure table plate "
    "appendix annex schedule factor episode season round unit lesson page pages chapters parts "
    "category tier division mark amendment group step".split()
)
_REGNAL_TITLES = set("king queen pope emperor empress tsar czar kaiser prince sultan".split())
_REGNAL_NAMES = set(
    "albert alexander alfonso amenhotep benedict boniface carlos catherine charles christian "
    "clement constantine darius david edward elizabeth felipe ferdinand francis frederick george "
    "gregory gustav harald henri henry innocent isabella ivan james john leo leopold louis "
    "margrethe mary mehmed napoleon nicholas otto paul peter philip pius rama ramesses "
    "ramses richard robert thutmose urban wilhelm william".split()
)
_INTRAVENOUS = re.compile(
    r" (?:fluid|drip|line|bag|antibiotic|infusion|therap|injection|dose|drug|medic|saline|push"
    r"|bolus|access|contrast|catheter|cannula|morphine)"
)
_AFTER_NUMERAL_ONE = re.compile(
    r" ?(?:[.,;:)\n]|$)| (?:diabetes|trial|study|error|cancer|or I|and I)"
)
_CANDIDATE = re.compile(r"(?<![\w'.&-])(?:[IVXLCDM]{1,15}|[ivx]{2,7})(?![\w&]|'(?!s\b)|\.[A-Za-z])")
_PRECEDING_WORDS = re.compile(r"(?:([A-Za-z]+) )?([A-Za-z]+)(?:(?<=[Vv]ol)\.)? $")


def parse_roman(numeral: str) -> int | None:
    """Return the value of an upper-case `numeral`, or None if it is not well formed."""
    if not numeral or not _VALID_NUMERAL.fullmatch(numeral):
        return None
    values = [_VALUES[letter] for letter in numeral]
    return sum(-v if v < after else v for v, after in zip(values, [*values[1:], 0], strict=True))


def convert_roman_numerals(text: str) -> str:
    """Replace the Roman numerals of `text` with digits, and those of monarchs with ordinals."""
    return _CANDIDATE.sub(_convert_candidate, text)


def _convert_candidate(match: re.Match[str]) -> str:
    numeral, text = match[0], match.string
    if (value := parse_roman(numeral.upper())) is None:
        return numeral
    preceding = _PRECEDING_WORDS.search(text[max(0, match.start() - 40) : match.start()])
    title, word = preceding.groups("") if preceding else ("", "")
    noun = word.lower()
    # "The part I like" and "I told Henry I would" have the pronoun.
    may_be_pronoun = numeral == "I" and not _AFTER_NUMERAL_ONE.match(text, match.end())
    is_small = value < 90 and numeral != "L"
    if noun in _NUMBERED_NOUNS or (noun in _LABELLED_NOUNS and is_small):
        is_pronoun = may_be_pronoun and (word.islower() or title.lower() in ("the", "this", "that"))
        return numeral if is_pronoun else str(value)
    if numeral.islower() or (numeral == "IV" and _INTRAVENOUS.match(text, match.end())):
        return numeral
    if value < 40 and word[:1].isupper():
        is_name = noun in _REGNAL_NAMES and not (may_be_pronoun and title)
        is_suffix = title.lower() in _REGNAL_NAMES and numeral in ("II", "III")
        if is_name or is_suffix or title.lower() in _REGNAL_TITLES:
            return f"the {value}th"
    if re.fullmatch(r"IV|X+|[IV]", numeral):
        return numeral
    is_year = 1500 < value < 2100 and len(numeral) > 3
    return str(value) if value < 40 or is_year else numeral
