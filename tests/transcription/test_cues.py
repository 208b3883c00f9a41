import itertools
import json

import av
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unbraid.diarization import Turn
from unbraid.transcription import Cue, write_transcript
from unbraid.transcription.cues import build_cues
from unbraid.transcription.recognizer import Word


def build_words(text, word_s=0.3):
    return [Word(f" {w}", n * word_s, (n + 1) * word_s) for n, w in enumerate(text.split())]


@given(st.lists(st.sampled_from(["yes", "well,", "unquestionably."]), min_size=1, max_size=80))
def test_build_cues_divides_turn_and_words_without_loss(texts):
    turn = Turn("ann", 0, round(0.3 * len(texts), 3))
    cues = build_cues(turn, build_words(" ".join(texts)), "en")
    assert " ".join(cue.text for cue in cues).split() == texts
    assert (cues[0].start, cues[-1].end) == (turn.start, turn.end)
    assert all(first.end == second.start for first, second in itertools.pairwise(cues))
    assert all(0 < cue.end - cue.start <= 7.001 and len(cue.text) <= 84 for cue in cues)


def test_build_cues_splits_after_sentence_and_omits_bare_punctuation():
    words = build_words("We left at seven. It was a clear day and the islands rose", 0.7)
    assert build_cues(Turn("ann", 0, 9.1), words, "en")[0].text == "We left at seven."
    assert build_cues(Turn("ann", 0, 1), build_words("..."), "en") == []


def test_write_transcript_keeps_markup_as_text(tmp_path):
    cues = [
        Cue("<b>A&B\n\nC", 59.9996, 3661.5, "1 --> 2 </v><i>&amp; 声", "en"),
        Cue("bo", 60.5, 61, "Yes.", "en"),
    ]
    paths = tmp_path / "t.vtt", tmp_path / "t.json"
    write_transcript(paths, cues)
    assert [Cue(**record) for record in json.loads(paths[1].read_text("utf-8"))] == cues
    with av.open(paths[0]) as container:  # FFmpeg's WebVTT parser
        packets = [packet for packet in container.demux() if packet.size]
        texts = [bytes(packet).decode() for packet in packets]
        times_ms = [(packet.pts, packet.pts + packet.duration) for packet in packets]
    assert texts == [
        "<v &lt;b&gt;A&amp;B C>1 --&gt; 2 &lt;/v&gt;&lt;i&gt;&amp;amp; 声",
        "<v bo>Yes.",
    ]
    np.testing.assert_array_equal(times_ms, [(60_000, 3_661_500), (60_500, 61_000)])
