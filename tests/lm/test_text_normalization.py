import subprocess
import sys
import unicodedata
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import UnbraidError
from unbraid.lm import lexicon, text_normalization
from unbraid.lm.phonemes import (
    EMBEDDING_COUNTS,
    PAUSE,
    PHONEMES,
    WORD_END,
    WORD_START,
    phonemize_words,
)
from unbraid.lm.sentences import MAX_SENTENCE_WORDS, Ending
from unbraid.lm.text_normalization import iter_sentences, normalize_text, phonemize_text


def format_words(text):
    return " / ".join(" ".join(words) for words, _ in normalize_text(text))


READINGS = {
    "Hello, world. How are you?": "hello , world / how are you",
    "Title\r\n\r\nA line\r\nthat wraps": "title / a line that wraps",
    "\ufeffcafe\u0301 naïve don’t “go” so\u00adft\u00a0ﬁt": "cafe naive don't go soft fit",
    "Wait... well -- no (really)": "wait , well , no , really",
    "0 7 42 105": "zero seven forty two one hundred and five",
    "1,200,000 or 3.14": "one million two hundred thousand or three point one four",
    "-5 to .5": "minus five to point five",
    "007": "zero zero seven",
    "1,2,3": "one , two , three",
    "It is 5. Go.": "it is five / go",
    "the 21st and 102nd": "the twenty first and one hundred and second",
    "in 1984, 2005 and the 1990s": "in nineteen eighty four , two thousand and five and the "
    "nineteen nineties",
    "pages 10-20": "pages ten to twenty",
    "2½ or 3/4 or 24/7": "two and a half or three quarters or twenty four seven",
    "$1 £2.50 €0.01": "one dollar two pounds and fifty pence one cent",
    "$1.5 million, $3k": "one point five million dollars , three thousand dollars",
    "15% of 1 km at 5°C": "fifteen percent of one kilometer at five degrees celsius",
    "at 4:05 pm or 9:00": "at four oh five P M or nine o'clock",
    "It ends at 9 a.m. Come.": "it ends at nine A M / come",
    "March 3, 2 May": "march third , the second of may",
    "2027-01-04": "january fourth , twenty twenty seven",
    "call 555-1234": "call five five five , one two three four",
    "v1.2.3": "v one point two point three",
    "Dr. Lee and Mrs. Day of St. Paul": "doctor lee and missus day of saint paul",
    "on Baker St. at noon": "on baker street at noon",
    "No. 5, e.g. pens etc. No. Never.": "number five , for example pens et cetera / no / never",
    "J. K. Lee of the U.S. Navy": "J K lee of the U S navy",
    "Henry VIII, World War II": "henry the eighth , world war two",
    "Then I left": "then i left",
    "NASA, the FBI and the US": "nasa , the F B I and the U S",
    "two CPUs": "two C P u's",
    "TELL US WHO IT WAS": "tell us who it was",
    "I said STOP IT NOW": "i said stop it now",
    "vitamin A. A cure": "vitamin A / a cure",
    "McDonald's iPhone": "mcdonald's i phone",
    "R&D at a@b.com": "r and d at a at b dot com",
    # Decimals, digit groups and powers.
    "Take .5 mg": "take point five milligrams",
    "-.25% or .5-.75 ml": "minus point two five percent or point five to point seven five "
    "milliliters",
    "1 000 000 or 12\u202f345 or 1'500": "one million or twelve thousand three hundred and forty "
    "five or one thousand five hundred",
    "In 2020 100 came": "in twenty twenty one hundred came",
    "12\t345": "twelve , three hundred and forty five",
    "2.000.000 or 1.234,5": "two million or one thousand two hundred and thirty four point five",
    "1,5 kg for €2,50 at 0,125": "one point five kilograms for two euros and fifty cents at zero "
    "point one two five",
    "10⁶ or 10⁻³ or 2^10": "ten to the power of six or ten to the power of minus three or two to "
    "the power of ten",
    "3×10⁸ m/s": "three times ten to the power of eight meters per second",
    "1.5e-3 g": "one point five times ten to the power of minus three grams",
    "E = mc², x³, 2ⁿ": "e equals M C squared , x cubed , two to the power of n",
    "as shown¹ in H₂O": "as shown , note one , in h two o",
    "①②": "one two",
    # Money.
    "$.99 or 50¢ or $0.00": "ninety nine cents or fifty cents or zero dollars",
    "₹500, ¥1 or ₹1,00,000": "five hundred rupees , one yen or one hundred thousand rupees",
    "-$5 or $-5 or 5 €": "minus five dollars or minus five dollars or five euros",
    "$5-10 million": "five to ten million dollars",
    "$5-$10/month": "five dollars to ten dollars per month",
    "US$3 in ₹": "three U S dollars in rupees",
    "$5 million-$6 million": "five million dollars to six million dollars",
    # Units.
    "2 µM, 3·5 g, 1 000,5": "two micromolar , three point five grams , one thousand point five",
    "5 µg, 1 μg, 2mcg, in µg": "five micrograms , one microgram , two micrograms , in micrograms",
    "5 mg/kg/day": "five milligrams per kilogram per day",
    "20 m² at 9.8 m/s²": "twenty square meters at nine point eight meters per second squared",
    "½ kg or 1½ lb": "one half kilogram or one and a half pounds",
    "a 5-mg dose, 5 mg-10 mg": "a five milligram dose , five milligrams to ten milligrams",
    "250-1250 mg": "two hundred and fifty to one thousand two hundred and fifty milligrams",
    "10 kΩ at −5 ℃": "ten kilo ohms at minus five degrees celsius",
    "2 tablets/day": "two tablets per day",
    '5\'10" and a 12" pan': "five feet ten inches and a twelve inches pan",
    'He said "take 5" twice': "he said take five twice",
    "40°26′N": "forty degrees twenty six minutes n",
    # Operators.
    "a ≠ b, a != b": "a is not equal to b , a is not equal to b",
    "p < .05, x>=2": "p less than point zero five , x greater than or equal to two",
    "5 - 3 = 2, 5-3=2": "five minus three equals two , five minus three equals two",
    "n = 10-20": "n equals ten to twenty",
    "What is 10 - 4?": "what is ten minus four",
    "2*3 or 6 / 2 = 3": "two times three or six divided by two equals three",
    "~5 ± 1 → ∞": "approximately five plus or minus one to infinity",
    "x ∉ S, ¬p": "x not in s , not p",
    "2π or Δt": "two pi or delta t",
    "120/80, 1/100, 16:9": "one hundred and twenty over eighty , one hundredth , sixteen to nine",
    "1:50,000": "one to fifty thousand",
    "C# and/or #tag, yes/no": "c sharp and or hashtag tag , yes slash no",
    "blood type O-.": "blood type o minus",
    "**Bold** a_b.txt": "bold a underscore b dot T X T",
    "9am-5pm Monday–Friday": "nine A M to five P M monday to friday",
    "March 3-5 at 1:02:03": "march third to fifth at one oh two and three seconds",
    "12-34-5": "one two , three four , five",
    # Roman numerals.
    "Give IV fluids": "give I V fluids",
    "GIVE IV FLUIDS": "give I V fluids",
    "Give Henry IV fluids": "give henry I V fluids",
    "Chapter XL, size XL": "chapter forty , size X L",
    "CHAPTER XCIX, chapter iv": "chapter ninety nine , chapter four",
    "stage IV, Part C, Part I": "stage four , part c , part one",
    "the part I like": "the part i like",
    "Queen Elizabeth I met Louis XIV": "queen elizabeth the first met louis the fourteenth",
    "I told Henry I would": "i told henry i would",
    "Rocky II, Malcolm X, Washington DC": "rocky two , malcolm x , washington D C",
    "Louis XIV's reign, WWII": "louis the fourteenth's reign , world war two",
    # Lines.
    "Shopping list\neggs\nmilk": "shopping list / eggs / milk",
    "Results\nThe test passed.": "results / the test passed",
    "# Plan\n- 5 eggs\n* milk\n---\n1. Mix\n2) Bake": "plan / five eggs / milk / one , mix / two , "
    "bake",
    "IV. Results": "four , results",
    "100\n200": "one hundred / two hundred",
    "The quick brown fox\njumps, for exam-\nple.": "the quick brown fox jumps , for example",
    "It was late in the evening when we first saw old\nTom walking home along the river, where "
    "he\nlived.": "it was late in the evening when we first saw old tom walking home along the "
    "river , where he lived",
}


@pytest.mark.parametrize("text", READINGS)
def test_normalize_text_returns_spoken_words(text):
    assert format_words(text) == READINGS[text]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no words"),
        (" \n ... 😀", "no words"),
        ("hello мир", "cyrillic"),
        ("你好", "cjk"),
        ("٣", "arabic"),
        ("a" * 100, "letters"),
        ("a " * text_normalization.MAX_CHARACTERS, "characters"),
    ],
    ids=range(7),
)
def test_normalize_text_rejects_unreadable_text(text, cause):
    with pytest.raises(UnbraidError, match=cause):
        normalize_text(text)


def test_normalize_text_splits_long_sentence_at_commas():
    clause = "one two three four five six seven eight nine ten eleven twelve"
    parts = [words for words, _ in normalize_text(", ".join([clause] * 9))]
    assert max(map(len, parts)) <= MAX_SENTENCE_WORDS
    assert all(part[0] == "one" for part in parts)
    assert [word for part in parts for word in part if word != ","] == clause.split() * 9
    assert [len(words) for words, _ in normalize_text("go " * 61)] == [20, 20, 21]


@pytest.mark.parametrize(
    ("text", "endings"),
    [
        ("It is late. Is it late? It is?!", "FALLING RISING RISING"),
        ("Where is it? And what's that? To whom, John?", "FALLING FALLING FALLING"),
        ("When you go, will you call? If so, why?", "RISING FALLING"),
        ('"Do you know who it is?" she asked.', "RISING FALLING"),
        ("Did " + "it go " * 20 + "?", "CONTINUING RISING"),
    ],
)
def test_normalize_text_classifies_sentence_endings(text, endings):
    assert [ending for _, ending in normalize_text(text)] == [Ending[e] for e in endings.split()]


@pytest.mark.parametrize("fragment_length", [1, 7, 1000])
def test_iter_sentences_matches_normalize_text_for_any_fragment_length(fragment_length):
    text = (
        "A title\r\n\r\nWe paid $1.50 to Mr.\nLee and Capt. Ray at approx. 9 p.m. on the day. Did\n"
        'he say "no"? See fig. 3, e.g. the U.S. flag.\n\n---\n\n1. Go!\n2. Stop'
    )
    fragments = (text[i : i + fragment_length] for i in range(0, len(text), fragment_length))
    assert list(iter_sentences(fragments)) == normalize_text(text)


def test_iter_sentences_rejects_fragments_without_words():
    with pytest.raises(UnbraidError, match="no words"):
        list(iter_sentences(["...\n", "\n"]))


FRAGMENTS = [
    *"0123456789.,:/-$£%'’ \n#&°½aAIVXsSk^²µ=<*\"e₹",
    "000",
    "st",
    "Mr",
    "May",
    " pm",
    "com",
    "km",
    "10",
    "19",
]


@pytest.mark.filterwarnings("ignore:The text has signs")
@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join) | st.text(max_size=20))
def test_phonemize_text_returns_phonemes_or_raises(text):
    try:
        rows = phonemize_text(text)
    except UnbraidError:
        assert not (text.isascii() and any(map(str.isalnum, text)))
    else:
        assert (rows < EMBEDDING_COUNTS).all()
        assert rows[0, 0] == rows[-1, 0] == PAUSE != rows[1, 0]


def test_normalize_text_reads_long_integer_digit_by_digit():
    assert {word for words, _ in normalize_text("9" * 5000) for word in words} == {"nine"}


def test_phonemize_words_encodes_stress_and_word_position():
    rows = phonemize_words(["hello", ",", ",", "a"])
    assert [PHONEMES[index] for index in rows[:, 0]] == "_ h ɛ l oʊ _ ə _".split()
    np.testing.assert_array_equal(rows[:, 1], [0, 0, 0, 0, 1, 0, 0, 0])
    np.testing.assert_array_equal(
        rows[:, 2], [0, WORD_START, 0, 0, WORD_END, 0, WORD_START | WORD_END, 0]
    )


@pytest.mark.parametrize(
    ("word", "previous", "phonemes"),
    [
        ("record", "a", "ɹˈɛkɚd"),
        ("record", "to", "ɹɪkˈɔɹd"),
        ("read", "have", "ɹˈɛd"),
        ("A", "", "ˈeɪ"),
        ("blick's", "", "blˈɪks"),
        ("splonk", "", "splˈɑŋk"),
    ],
)
def test_pronounce_word_uses_previous_word_and_g2p(word, previous, phonemes):
    assert "".join(lexicon.pronounce_word(word, previous)) == phonemes


def test_every_sign_is_spoken_or_reported():
    separators = set("_`´˚")  # and quotation marks and hyphens, by their categories
    for sign in map(chr, [*range(0x21, 0x3000), *range(0x1F600, 0x1F610)]):
        category = unicodedata.category(sign)
        if (
            category[0] not in "SP"
            or category in ("Pi", "Pf", "Pd")
            or unicodedata.normalize("NFC", sign) in separators
        ):
            continue
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                words = format_words(f"left {sign} right")
            except UnbraidError:
                continue
        assert words != "left right" or caught or sign in "\"'‚„¡¿", unicodedata.name(sign)


def test_normalize_text_warns_of_emoji():
    with pytest.warns(UserWarning, match="thumbs down"):
        assert format_words("Verdict 👎") == "verdict"


def test_show_words_needs_no_output_and_no_pytorch():
    script = "import sys; sys.modules['torch'] = None; from unbraid.cli import main; main()"
    arguments = ["speak", "Dose\nTake .5 mg, twice.", "--show-words"]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert printed == "dose\ntake point five milligrams, twice\n"


def test_speak_requires_output_or_show_words(run_command):
    assert "--output" in run_command("speak", "Hello.", fails=True)
