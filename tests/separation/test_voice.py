from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid
from unbraid import UnbraidError, Voice, storage
from unbraid.audio import Recording, read, resample
from unbraid.metrics import si_sdr
from unbraid.samples import TALKERS
from unbraid.separation import enrollment
from unbraid.separation.recipe import PRESETS

SAMPLE_RATE = 16_000
STORED = Path(__file__).with_name("version-1.voice")  # never to be made again


@pytest.mark.parametrize("keep_speech", [False, True])
def test_voice_round_trips_through_file(tmp_path, voices, keep_speech):
    voice = voices[0]
    voice.save(tmp_path / "é.voice", keep_speech=keep_speech)
    loaded = Voice.load(tmp_path / "é.voice")
    for name in "dictionary recipe bandwidth_hz seconds live_dictionary embedding".split():
        np.testing.assert_array_equal(getattr(loaded, name), getattr(voice, name))
    np.testing.assert_array_equal(loaded.speech, voice.speech if keep_speech else [])


@pytest.mark.parametrize("is_version_1", [False, True])
def test_voice_file_holds_no_speech_by_default(tmp_path, voices, is_version_1):
    (Voice.load(STORED) if is_version_1 else voices[0]).save(tmp_path / "a.voice")
    with storage.open_container(tmp_path / "a.voice", "voice") as (_, arrays):
        assert set(arrays) <= {"dictionary", "live_dictionary", "embedding"}
    with pytest.raises(UnbraidError, match="holds no speech"):
        Voice.load(tmp_path / "a.voice").save(tmp_path / "b.voice", keep_speech=True)


@pytest.mark.parametrize("disturbance", ["bump", "long bump", "near then far"])
def test_learn_is_robust_to_loud_segments(sources, disturbance):
    speech = read(TALKERS[0].enrolment)[0][: 20 * SAMPLE_RATE]
    other = unbraid.learn(read(TALKERS[1].enrolment)[0][: 20 * SAMPLE_RATE], SAMPLE_RATE)
    time_s = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    loud = {
        "bump": np.sin(2 * np.pi * 70 * time_s) * np.exp(-time_s / 0.1),
        "long bump": np.random.default_rng(0).uniform(-1, 1, SAMPLE_RATE),
        "near then far": speech[: 2 * SAMPLE_RATE],
    }[disturbance]
    disturbed = np.concatenate([loud, 0.003 * speech])
    expected_db, actual_db = (
        si_sdr(unbraid.separate(sources[:2].sum(axis=0), SAMPLE_RATE, [x, other]), sources[:2])
        for x in (speech, disturbed)
    )
    assert actual_db.mean() > expected_db.mean() - 1


@pytest.mark.parametrize("beta", [0, 0.5, 2])
@pytest.mark.parametrize("preset", PRESETS)
def test_default_sparsity_suits_every_beta(sources, preset, beta):
    recipe = replace(PRESETS[preset], beta=beta, atoms=32, learning_iterations=20, mask="ratio")
    pair = sources[:2, : 4 * SAMPLE_RATE]
    voices = [unbraid.learn(source, SAMPLE_RATE, preset=recipe) for source in pair]
    assert si_sdr(unbraid.separate(pair.sum(axis=0), SAMPLE_RATE, voices), pair).mean() > 4


def test_learn_accepts_numpy_scalars(tmp_path, sources):
    recipe = unbraid.Recipe(sparsity=np.float32(2))
    unbraid.learn(sources[0], SAMPLE_RATE, atoms=np.int64(8), preset=recipe).save(tmp_path / "a")
    assert Voice.load(tmp_path / "a").recipe == unbraid.Recipe(atoms=8, sparsity=2)


def test_separate_accepts_audio_with_its_own_sample_rate(sources):
    given = [(resample(source, SAMPLE_RATE, 22_050), 22_050) for source in sources[:2]]
    mixture, learned = sources[:2].sum(axis=0), [unbraid.learn(*pair) for pair in given]
    np.testing.assert_array_equal(
        unbraid.separate(mixture, SAMPLE_RATE, given),
        unbraid.separate(mixture, SAMPLE_RATE, learned),
    )


def test_voice_load_reads_version_1(voices, sources):
    stems = unbraid.separate(sources[:2].sum(axis=0), SAMPLE_RATE, [voices[0], Voice.load(STORED)])
    assert si_sdr(stems, sources[:2]).min() > 6


@given(st.one_of(st.integers(0, 600), st.integers(0, 10**6)), st.integers(1, 255), st.booleans())
def test_voice_load_detects_corruption(tmp_path_factory, index, flip, cut):
    content = bytearray(STORED.read_bytes())
    index %= len(content)
    content[index] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.voice"
    path.write_bytes(content[:index] if cut else content)
    try:
        voice = Voice.load(path)
    except UnbraidError as error:
        assert "damaged.voice" in str(error)
    else:  # such as another kind of space in the header
        assert not cut
        np.testing.assert_array_equal(voice.dictionary, Voice.load(STORED).dictionary)


@pytest.mark.parametrize(
    ("header_changes", "array_changes", "cause"),
    [
        ({"version": 3}, {}, "later version"),
        ({"recipe": {"iterations": 10**9}}, {}, "damaged"),
        ({"bandwidth_hz": 0}, {}, "damaged"),
        ({}, {"dictionary": np.ones((5, 3), np.float32)}, "damaged"),
        ({}, {"dictionary": np.full((306, 3), np.nan, np.float32)}, "damaged"),
    ],
)
def test_voice_load_rejects_invalid_contents(tmp_path, header_changes, array_changes, cause):
    with storage.open_container(STORED, "voice") as (header, arrays):
        storage.save_container(
            tmp_path / "a", "voice", header | header_changes, arrays | array_changes, False
        )
    with pytest.raises(UnbraidError, match=cause):
        Voice.load(tmp_path / "a")


def test_learn_is_invariant_to_pauses_gain_and_channels(sources):
    speech = sources[0][: 6 * enrollment.SEGMENT_SAMPLES]
    hiss = np.random.default_rng(0).normal(0, 1e-4, 20 * enrollment.SEGMENT_SAMPLES)
    padded = 1e-3 * np.concatenate([hiss, speech, hiss])
    plain, other = (
        unbraid.learn(speech, SAMPLE_RATE),
        unbraid.learn(np.stack([padded, -padded]), SAMPLE_RATE),
    )
    assert other.seconds == plain.seconds
    assert np.median(np.vecdot(plain.dictionary.T, other.dictionary.T)) > 0.99


def test_enrollment_samples_uniformly_in_bounded_memory():
    tones = (
        np.sin(np.arange(200 * SAMPLE_RATE, dtype=np.float32) * step) for step in (0.1, 0.3, 0.9)
    )
    speech = enrollment.sample_enrollment_speech(
        Recording.from_array(tone, SAMPLE_RATE) for tone in tones
    ).speech
    assert len(speech) <= enrollment.MAX_SEGMENTS * enrollment.SEGMENT_SAMPLES
    crossings = (
        np.diff(np.sign(speech)).astype(bool)[: 290 * SAMPLE_RATE].reshape(290, -1).mean(axis=1)
    )
    assert np.histogram(np.pi * crossings, [0, 0.2, 0.6, 1])[0].min() > 70


def test_stored_segments_are_sorted_by_power(voices):
    assert (np.diff(voices[0].segments.var(axis=1)) <= 1).all()


def test_learn_uses_only_given_ranges():
    first, second = (read(speaker.enrolment)[0][: 5 * SAMPLE_RATE] for speaker in TALKERS[:2])
    picked = unbraid.learn(np.concatenate([first, second]), SAMPLE_RATE, ranges=[(5, 99)])
    np.testing.assert_array_equal(picked.dictionary, unbraid.learn(second, SAMPLE_RATE).dictionary)


@pytest.mark.parametrize("audio", [np.zeros(90_000), np.full(90_000, 0.3), np.arange(99.0)])
def test_learn_rejects_insufficient_audio(audio):
    with pytest.raises(UnbraidError, match="too little"):
        unbraid.learn(audio, SAMPLE_RATE)
