import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import UnbraidError
from unbraid.lm.lexicon import pronounce_word
from unbraid.lm.phonemes import EMBEDDING_COUNTS, format_phonetic_word, parse_phonetic_word
from unbraid.lm.pronunciations import UserLexicon
from unbraid.lm.text_normalization import normalize_text, phonemize_text

LEXICON = UserLexicon(
    {
        "SQL": "sequel",
        "sql server": "the server",
        "C#": "see sharp",
        "nguyen": "/wɪn/",
        "don": "/dɔn/",
    }
)


@pytest.mark.parametrize(
    ("word", "transcriptions"),
    [
        ("hello", ["/hɛˈloʊ/", "/he'ləʊ/", "/HH EH0 L OW1/", "/h.ɛ.l.ˈoʊ/"]),
        ("judge", ["/dʒʌdʒ/", "/ʤʌʤ/", "/JH AH1 JH/", "/JH AH JH/"]),
        ("agree", ["/əgriː/", "/AH0 G R IY1/"]),
        ("nutshell", ["/ˈnʌt.ˌʃɛl/", "/N AH1 T SH EH2 L/"]),
    ],
)
def test_parse_phonetic_word_matches_lexicon(word, transcriptions):
    expected = pronounce_word(word)
    for transcription in [*transcriptions, format_phonetic_word(expected)]:
        assert parse_phonetic_word(transcription) == expected


def test_inline_pronunciation_gives_phonemes_of_equivalent_text():
    actual = phonemize_text("Dr. {Li|/li/}'s {x|/kæt/}, {y|/dɔɡ/}.")
    np.testing.assert_array_equal(actual, phonemize_text("Dr. Lee's cat, dog."))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SQL or sql, MySQL", "sequel or S Q L , my S Q L"),
        ("SQL Server and C#.", "the server and see sharp"),
        ("Dr. NGUYEN, Nguyen’s Nguyens", "doctor /w.ˈɪ.n/ , /w.ˈɪ.n.z/ nguyens"),
        ("Don, don't", "/d.ˈɔ.n/ , don't"),
        ("{Nguyen|/nu/} zqaxau", "/n.ˈu/ zqaxau"),
    ],
)
def test_lexicon_replaces_longest_whole_term(text, expected):
    [sentence] = normalize_text(text, LEXICON)
    assert " ".join(sentence.words) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("SQL sequel", "needs a term and a pronunciation"),
        ("a = /bax/", "'x' in /bax/ is not an English phoneme"),
        ("a = /B AE1 X/", "'X' in /B AE1 X/ is not ARPAbet"),
        ("a = /ba", "slash at each end"),
        ("a = //", "1 to 60 phonemes"),
    ],
)
def test_lexicon_load_names_invalid_line(tmp_path, line, cause):
    (tmp_path / "words.txt").write_text(f"# A comment\n\n{line}", "utf-8")
    with pytest.raises(UnbraidError, match=f"Line 3 of .*{cause}"):
        UserLexicon.load(tmp_path / "words.txt")


def test_show_words_applies_lexicon_file(run_command, tmp_path):
    (tmp_path / "words.txt").write_text("\ufeffNguyen = /W IH1 N/\r\nSQL=sequel", "utf-8")
    output = run_command("speak", "Nguyen likes SQL", "--lexicon", "words.txt", "--show-words")
    assert output == "/w.ˈɪ.n/ likes sequel\n"


FRAGMENTS = st.lists(st.sampled_from([*"{}|/.'ˈ 1aəsB\n", "{a|/", "/}", "AH", "'ll"]), max_size=8)


@pytest.mark.filterwarnings("ignore:The text has signs")
@settings(max_examples=200)
@given(*[FRAGMENTS.map("".join)] * 4)
def test_phonemize_text_with_any_pronunciation_returns_phonemes_or_raises(a, b, c, term):
    try:
        lexicon = UserLexicon({term or "a": "/bi/"})
        rows = phonemize_text(f"{a}{{a|/s{b}/}}{c}{term}", lexicon)
    except UnbraidError:
        return
    assert len(rows) > 2 and (rows < EMBEDDING_COUNTS).all()
