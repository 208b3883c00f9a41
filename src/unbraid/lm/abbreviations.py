"""Abbreviations and internet addresses, written out as words."""

import re

TITLES = {
    "mr": "mister",
    "mrs": "missus",
    "ms": "miz",
    "dr": "doctor",
    "prof": "professor",
    "st": "saint",
    "mt": "mount",
    "rev": "reverend",
    "gen": "general",
    "capt": "captain",
    "col": "colonel",
    "lt": "lieutenant",
    "sgt": "sergeant",
    "gov": "governor",
    "sen": "senator",
}
"""These precede a name, so their period does not end a sentence."""
ABBREVIATIONS = {
    "st": "street",
    "dr": "drive",
    "ave": "avenue",
    "rd": "road",
    "blvd": "boulevard",
    "jr": "junior",
    "sr": "senior",
    "ltd": "limited",
    "inc": "incorporated",
    "corp": "corporation",
    "dept": "department",
    "approx": "approximately",
    "etc": "et cetera",
}
CONNECTIVES = {"e.g": "for example", "i.e": "that is", "vs": "versus", "cf": "compare"}
BEFORE_NUMBERS = {"no": "number", "fig": "figure", "vol": "volume", "ch": "chapter", "p": "page"}

_ADDRESS = re.compile(
    r"\b(?:https?://)?((?:[\w-]{1,63}\.){1,5}(?:com|org|net|edu|gov|io|uk)\b(?:/[\w-]+)*)/?"
)


def expand_abbreviations(text: str) -> str:
    """Return `text` with its abbreviations and internet addresses written out."""
    text = _ADDRESS.sub(_expand_address, text)
    text = re.sub(r"\bWW(II|I)\b", lambda match: f"World War {len(match[1])}", text)
    text = re.sub(r"\bRs\.? ?(?=\d)", "₹", text)
    text = _replace_words(text, BEFORE_NUMBERS, r"\. ?(?=\d)", suffix=" ")
    text = _replace_words(text, CONNECTIVES, r"\b\.?")
    text = _replace_words(text, {"mr": "mister", "mrs": "missus"}, r"\b\.?")
    text = re.sub(
        r"(?<=[a-z] )((?:[A-Z][a-z]+|\d+(?:st|nd|rd|th)) )St\b(?:\.(?= [a-z]))?", r"\1Street", text
    )
    text = _replace_words(text, TITLES, r"\.?(?= [A-Z])(?<!\bms)(?<!\bgen)(?<!\d ms\.)")
    return _replace_words(text, ABBREVIATIONS, r"\b(?!')(?:\.(?! [A-Z]|\s*$))?")


def _expand_address(match: re.Match[str]) -> str:
    words = {".": " dot ", "/": " slash ", "-": " dash ", "www": "WWW"}
    return re.sub(r"[./-]|www", lambda part: words[part[0]], match[1])


def _replace_words(text: str, expansions: dict[str, str], context: str, suffix: str = "") -> str:
    """Replace each key of `expansions`, in any case, that the pattern `context` follows."""
    pattern = rf"(?<![\w'.])(?i:({'|'.join(map(re.escape, expansions))})){context}"
    return re.sub(pattern, lambda match: expansions[match[1].lower()] + suffix, text)
