"""Non-ASCII characters, operators and other signs, converted to ASCII words."""

import re
import unicodedata
from functools import cache

from ..errors import UnbraidError

SYMBOL_WORDS = {
    "&": "and",
    "%": "percent",
    "‰": "per thousand",
    "‱": "per ten thousand",
    "+": "plus",
    "−": "minus",
    "±": "plus or minus",
    "∓": "minus or plus",
    "×": "times",
    "✕": "times",
    "⋅": "times",
    "∙": "times",
    "∗": "times",
    "÷": "divided by",
    "=": "equals",
    "≠": "is not equal to",
    "≈": "approximately",
    "≃": "approximately",
    "∼": "approximately",
    "≡": "is equivalent to",
    "<": "less than",
    ">": "greater than",
    "≤": "less than or equal to",
    "≥": "greater than or equal to",
    "⩽": "less than or equal to",
    "⩾": "greater than or equal to",
    "√": "the square root of",
    "∛": "the cube root of",
    "∑": "the sum of",
    "∏": "the product of",
    "∆": "delta",
    "∈": "in",
    "∉": "not in",
    "→": "to",
    "⟶": "to",
    "➔": "to",
    "➡": "to",
    "⇒": "implies",
    "←": "left arrow",
    "↑": "up",
    "↓": "down",
    "@": "at",
    "°": "degrees",
    "′": "prime",
    "″": "double prime",
    "§": "section",
    "¶": "paragraph",
    "©": "copyright",
    "®": "registered trademark",
    "™": "trademark",
    "♯": "sharp",
    "♭": "flat",
    "♀": "female",
    "♂": "male",
    "✓": "check mark",
    "✔": "check mark",
    "✗": "cross mark",
    "✘": "cross mark",
    "#": "hash",
    "*": "star",
    "/": "slash",
    "\\": "backslash",
    "^": "caret",
    "~": "tilde",
    "|": ",",
    "_": "",
}
"""The reading of each sign that no rule in `_CONTEXT_RULES` or in `numerals` has consumed."""

_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th"}
_REPLACEMENTS = (
    _LETTERS
    | {letter.upper(): ascii.title() for letter, ascii in _LETTERS.items() if letter != "ß"}
    | dict.fromkeys("’‘ʼ`´‚‹›", "'")
    | dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("‐‑", "-")
    | dict.fromkeys("⁄∕", "/")
    | {"ı": "i", "‒": "–", "―": "—", "∶": ":", "№": "number ", "º": "°", "˚": "°", "₨": "₹"}
    | {"\t": ", ", "•": ", ", "¿": "", "¡": "", "。": ". ", "、": ", ", "ℓ": "l"}
)
_SUPERSCRIPTS = re.compile(r"[⁺⁻]?[⁰¹²³⁴-⁹ⁿⁱˣ]+(?:[.·˙][⁰¹²³⁴-⁹]+)?")
_GREEK_LETTER = re.compile(r"(?<![Α-ω])[Α-ω](?![Α-ω])")

_OPERAND_END, _OPERAND_START = r"(?:[\d)]|\b[A-Za-z])", r"(?:[-−]?[\d(.$£€]|[A-Za-z]\b)"
_EXPRESSION = re.compile(
    r"(?:[-–−+*/^=<>≠≤≥≈×÷() \d]|\.(?=\d)|(?<![A-Za-z])[A-Za-z](?![A-Za-z']))+"
)
_MARKUP_TAG = r"</?(?:b|i|u|p|br|em|strong|span|div|h[1-6]|li|ul|ol) ?/?>"
_CONTEXT_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (_MARKUP_TAG, " "),
        (r"<([\w.+-]{1,64}[@:][^\s<>]{1,200})>", r"(\1)"),
        (r"(?<![\w*])(\*{1,3}|_{1,3})(?=[^\s*_])([^*_\n]{1,500})(?<=\S)\1(?![\w*])", r"\2"),
        (r"-{1,2}>", "→"),
        (r"={1,2}>", "⇒"),
        (r"!==?|=/=|<>", "≠"),
        (r"<=", "≤"),
        (r">=", "≥"),
        (r"<<", "≪"),
        (r">>", "≫"),
        (r"~=", "≈"),
        (r"={2,}", "="),
        (r"\+/?[-−](?= ?[\d.])|\+/[-−]", "±"),
        (r"(?<=\d)·(?=\d++(?! ?[=^·]))", "."),
        (r"(?<![\w'])([b-zB-HJ-Z]) - (?=\d|[b-z]\b)", r"\1 − "),
        (rf"({_OPERAND_END}) ?\*\* ?(?={_OPERAND_START})", r"\1^"),
        (rf"({_OPERAND_END}) ?[*·] ?(?={_OPERAND_START})", r"\1 × "),
        (r"(?<=\d) x (?=[\d.])|(?<=\d)x(?=10\^)", " × "),
        (r"(?<=\d)(?<!\b0)x(?=\d)", " by "),
        (r"(?<=\d)!(?= ?[=≠×/])", " factorial "),
        (r"(?<=\d)~(?=\d)", "–"),
        (r"~(?= ?[-−$£€.]?\d)", "≈"),
        (r" ?· ?", ", "),
        (r"#(?= ?\d)", " number "),
        (r"\b([A-G])#", r"\1♯"),
        (r"\B#(?=[A-Za-z])", " hashtag "),
        (r"\b(AB|[A-DO])[-–](?=[.,;)]|$| (?!and |or |to )[a-z])", r"\1 −"),
        (r"(?<=[A-Za-z\d])_(?=[A-Za-z\d])", " underscore "),
        (r"\b([Aa]nd)/or\b", r"\1 or"),
        (r"\b[Ww]/o\b", "without"),
        (r"\b[Ww]/(?= )", "with"),
    ]
]


def normalize_characters(text: str) -> str:
    """Return `text` with ASCII letters and digits, and with superscripts rewritten with `^`.

    Signs stay as they are, because Unicode decomposition changes their meaning: it maps ≠ to =
    and a combining stroke. Letters of other scripts raise `UnbraidError`.
    """
    text = _SUPERSCRIPTS.sub(_convert_superscript, unicodedata.normalize("NFC", text))
    text = "".join(map(_normalize_character, text))
    return re.sub(r"[^\S\n]+", " ", re.sub(r"(?<=\d) {2,}(?=\d)", ", ", text))


def convert_operators(text: str) -> str:
    """Resolve the ASCII signs whose meaning depends on their context, such as `*`, `-` and `#`."""
    for pattern, replacement in _CONTEXT_RULES:
        text = pattern.sub(replacement, text)
    return _EXPRESSION.sub(_convert_expression, text)


def verbalize_symbols(text: str) -> str:
    """Replace single Greek letters and signs with words, and reject letters of other scripts."""
    text = _GREEK_LETTER.sub(lambda match: f" {_get_greek_name(match[0])} ", text)
    return "".join(map(_verbalize_character, text))


def _convert_superscript(match: re.Match[str]) -> str:
    exponent = unicodedata.normalize("NFKC", match[0].replace("·", ".").replace("˙", "."))
    before = match.string[max(0, match.start() - 4) : match.start()]
    if exponent.isdigit() and re.search(r"[A-Za-z]{4}$|[.,;:!?\"”]$", before):
        return f" (note {exponent}) "
    if re.match(r"[⁄/][₀-₉]", match.string[match.end() : match.end() + 2]):
        return f" {exponent}"  # the numerator of a fraction
    return f"^{exponent}" if before.strip() else f"{exponent} "


@cache
def _normalize_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    category = unicodedata.category(character)
    if category in ("Mn", "Cf"):  # accents, soft hyphens and direction marks
        return ""
    decomposed = unicodedata.normalize("NFKD", character)
    is_negation = "\u0338" in decomposed
    is_spacing_mark = decomposed[0] == " " and category != "Zs"
    if decomposed == character or character in SYMBOL_WORDS or is_negation or is_spacing_mark:
        return character
    replacement = "".join(map(_normalize_character, decomposed))
    # Without a space, 2½ would become 21/2, and ①② would become 12.
    return f" {replacement}" if category == "No" and character not in "₀₁₂₃₄₅₆₇₈₉" else replacement


def _convert_expression(match: re.Match[str]) -> str:
    """Read `-` and `/` as operators in a run of operands that has another operator too."""
    expression = match[0]
    if not re.search(r"[\w)] ?[+^=<>≠≤≥≈×÷−] ?[-−(.]?\w", expression):
        return expression
    # An unspaced hyphen between numbers is a range after the last relation, as in "n = 10-20".
    is_arithmetic = re.search("[+×÷]", expression)
    last_relation = max(map(expression.rfind, "=≠≈"))

    def convert_hyphen(hyphen: re.Match[str]) -> str:
        neighbors = expression[max(0, hyphen.start() - 1) : hyphen.end() + 1]
        is_range = re.fullmatch(r"\d.\d", neighbors) and hyphen.start() > last_relation
        return hyphen[0] if is_range and not is_arithmetic else "−"

    expression = re.sub(r"(?<!\d[eE])[-–](?= ?[\w(.])", convert_hyphen, expression)
    # A slash between numbers is a fraction, and m/s and g/L are units.
    division = r"(?<=[A-Za-z)])/(?![shlLm])(?=[\w(])|(?<=\d)/(?=\()|(?<=[\w)]) / "
    return re.sub(division, " ÷ ", expression)


def _get_greek_name(letter: str) -> str:
    return unicodedata.name(letter, "").split(" ")[-1].lower().replace("lamda", "lambda")


@cache
def _verbalize_character(character: str) -> str:
    if character in SYMBOL_WORDS:
        return f" {SYMBOL_WORDS[character]} "
    if character.isascii():
        return character
    name = unicodedata.name(character, "unknown").lower()
    if character.isalnum():
        raise UnbraidError(
            f"The model cannot read {character} ({name}); give English in Latin letters."
        )
    if unicodedata.category(character) in ("Sm", "Sc") and not re.search(r"\d", name):
        return f" {name.removesuffix(' sign').replace('-', ' ')} "
    return character
