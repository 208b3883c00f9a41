import io
import json
import os
import struct
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unbraid import audio
from unbraid.audio import Recording
from unbraid.audio.containers import find_parts
from unbraid.errors import UnbraidError
from unbraid.metrics import si_sdr

SAMPLE_RATE = 48_000
LIST_CHUNK = b"LIST" + struct.pack("<I", 18) + b"INFOINAM\x06\0\0\0hello\0"
LIBSNDFILE_SUFFIXES = ["wav", "rf64", "w64", "caf", "aiff", "au", "nist", "flac", "ogg", "opus"]

pytestmark = pytest.mark.filterwarnings("error")


def encode_bytes(signal, suffix, sample_rate=SAMPLE_RATE, subtype=None):
    """Return a file written by libsndfile, which shares no code with the decoder."""
    file = io.BytesIO()
    container, subtype = ("ogg", "OPUS") if suffix == "opus" else (suffix, subtype)
    soundfile.write(file, signal.T, sample_rate, subtype, format=container)
    return file.getvalue()


def open_bytes(content, name="input"):
    Path(name).write_bytes(content)
    return Recording.open(name)


def decode_with_libsndfile(content):
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].T


def set_wav_sizes(content, riff_size, data_size):
    sizes = [struct.pack("<I", size) for size in (riff_size, data_size)]
    return content[:4] + sizes[0] + content[8:40] + sizes[1] + content[44:]


@pytest.mark.parametrize("suffix", [*LIBSNDFILE_SUFFIXES, "mp3"])
@pytest.mark.parametrize("sample_rate", [8_000, 16_000, 48_000])
@pytest.mark.parametrize("sample_count", [1, 3000, 50_000])
def test_read_matches_libsndfile(chirps, suffix, sample_rate, sample_count):
    content = encode_bytes(chirps[:, 9 : 9 + sample_count], suffix, sample_rate)
    recording = open_bytes(content, f"input.{suffix}")
    decoded, expected = recording.read(), decode_with_libsndfile(content)
    assert (recording.rate, decoded.shape) == (sample_rate, (2, sample_count))
    if suffix == "opus":  # the standard leaves the decoder's resampling open
        assert np.std(decoded - expected) < 0.03
    else:
        np.testing.assert_allclose(decoded, expected, atol=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "DOUBLE", "ULAW", "ALAW"])
@pytest.mark.parametrize("channel_count", [1, 9, 64])
def test_read_scales_each_wav_sample_type(chirps, subtype, channel_count):
    content = encode_bytes(chirps[0, : 301 * channel_count].reshape(-1, 301), "wav", 8_000, subtype)
    np.testing.assert_allclose(open_bytes(content).read(), decode_with_libsndfile(content))


@pytest.mark.parametrize("suffix", LIBSNDFILE_SUFFIXES)
@pytest.mark.parametrize("sample_rate", [16_000, 48_000])
def test_select_spans_seeks_exactly(chirps, suffix, sample_rate):
    recording = open_bytes(encode_bytes(chirps, suffix, sample_rate))
    whole = recording.read()
    assert recording.decode_from and recording.expected_sample_count == whole.shape[1]
    for start in (1, 77_777, 150_001, whole.shape[1] - 5):
        span = recording.select_spans([(start / sample_rate, (start + 999) / sample_rate)], "")
        np.testing.assert_allclose(span.read(), whole[:, start : start + 999], atol=1e-4)


@pytest.mark.parametrize("sizes", [(2**32 - 1,) * 2, (2**31 - 1,) * 2, (36, 0), (0, 0), (436, 400)])
def test_read_ignores_open_ended_or_stale_wav_sizes(monkeypatch, chirps, sizes):
    content = set_wav_sizes(encode_bytes(chirps, "wav"), *sizes)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content)))
    recording = Recording.open("-")
    assert recording.expected_sample_count == chirps.shape[1]
    for _ in range(2):
        np.testing.assert_allclose(recording.read(), chirps, atol=1e-4)


@pytest.mark.parametrize(
    "trailer", [LIST_CHUNK, b"TAG" + bytes(125), b"ID3\4" + bytes(90), bytes(9)]
)
def test_read_excludes_wav_trailers(chirps, trailer):
    assert open_bytes(encode_bytes(chirps, "wav") + trailer).read().shape == chirps.shape


def test_read_continues_past_wav_size_wraparound(monkeypatch, chirps):
    monkeypatch.setattr("unbraid.audio.containers._SIZE_MODULUS", 2**18)
    content = encode_bytes(chirps, "wav")
    content = set_wav_sizes(content, (len(content) + 18) % 2**18, (len(content) - 44) % 2**18)
    np.testing.assert_allclose(open_bytes(content + LIST_CHUNK).read(), chirps, atol=1e-4)


def test_open_does_not_scan_4_gib_of_undeclared_silence(chirps):
    Path("long.wav").write_bytes(encode_bytes(chirps, "wav"))
    os.truncate("long.wav", Path("long.wav").stat().st_size + 2**32)  # sparse
    assert Recording.open("long.wav").expected_sample_count == 2**30 + chirps.shape[1]


@pytest.mark.parametrize("suffix", ["ogg", "opus", "wav", "flac"])
def test_read_returns_all_concatenated_files(chirps, suffix):
    contents = [encode_bytes(signal, suffix) for signal in (chirps, chirps[::-1, :5000], -chirps)]
    expected = audio.join(open_bytes(content).read() for content in contents)
    np.testing.assert_allclose(open_bytes(b"".join(contents)).read(), expected, atol=1e-6)


def test_read_converts_chained_ogg_to_first_rate_and_layout(chirps):
    second = encode_bytes(audio.resample(chirps[:1], SAMPLE_RATE, 24_000), "ogg", 24_000)
    with pytest.warns(UserWarning, match=r"changes from 2 to 1 channel\(s\) at 4.0 s"):
        decoded = open_bytes(encode_bytes(chirps, "ogg") + second).read()
    length = chirps.shape[1]
    assert si_sdr(decoded[:, length : 2 * length], chirps[0]).min() > 20


@pytest.mark.parametrize("suffix", ["ac3", "ts"])
def test_read_downmixes_after_switch_to_surround(chirps, encode_media, suffix):
    centre = chirps[:1] * np.float32([[0], [0], [1], [0], [0], [0]])
    encode_media(f"stereo.{suffix}", "ac3", chirps)
    encode_media(f"surround.{suffix}", "ac3", centre)
    content = Path(f"stereo.{suffix}").read_bytes() + Path(f"surround.{suffix}").read_bytes()
    with pytest.warns(UserWarning, match="from 2 to 6 channel"):
        decoded = open_bytes(content).read()
    assert decoded.shape[1] / SAMPLE_RATE == pytest.approx(8, abs=0.1)
    assert decoded[:, 5 * SAMPLE_RATE :].std(axis=1).min() > 0.1


@pytest.mark.parametrize("suffix", [*LIBSNDFILE_SUFFIXES, "mp3", "mkv", "webm", "avi"])
@pytest.mark.parametrize("alignment", [1, 4096])
def test_read_warns_of_truncation(chirps, encode_media, suffix, alignment):
    if codec := {"mkv": "flac", "webm": "libopus", "avi": "pcm_s16le"}.get(suffix):
        encode_media(f"whole.{suffix}", codec, chirps)
    content = Path(f"whole.{suffix}").read_bytes() if codec else encode_bytes(chirps, suffix)
    whole = open_bytes(content).read()
    recording = open_bytes(content[: len(content) * 3 // 4 // alignment * alignment], "cut")
    with pytest.warns(UserWarning, match=r"cut is truncated at \d\.\d s"):
        decoded = recording.read()
    assert decoded.shape[1] > whole.shape[1] // 5
    np.testing.assert_allclose(decoded[:, :-2000], whole[:, : decoded.shape[1] - 2000], atol=1e-6)
    recording.read()  # a second pass does not warn again


def test_read_warns_if_file_shrinks(chirps):
    recording = open_bytes(encode_bytes(np.tile(chirps, 3), "wav"))
    blocks = recording.blocks()
    next(blocks)
    os.truncate("input", 44 + 4 * 5 * SAMPLE_RATE)
    with pytest.warns(UserWarning, match="truncated at 5.0 s"):
        list(blocks)


@pytest.mark.parametrize("suffix", ["mp3", "flac", "ogg", "opus"])
@pytest.mark.parametrize("seed", range(4))
def test_read_warns_of_damage_and_keeps_timeline(chirps, measure_delay_s, suffix, seed):
    signal = chirps + np.random.default_rng(0).normal(0, 0.02, chirps.shape)
    content = bytearray(encode_bytes(signal, suffix))
    offset = len(content) // 2 + 100 * seed
    content[offset : offset + 300] = np.random.default_rng(seed).bytes(300) if seed else bytes(300)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        decoded = open_bytes(content).read()
    # MP3 has no checksum and no timestamps, so frames that are lost whole cannot be counted.
    tolerance_s = 0.05 if suffix == "mp3" else 0
    assert abs(measure_delay_s(decoded[:, 160_000:], signal[:, 160_000:])) <= tolerance_s
    assert caught or (suffix == "mp3" and decoded.shape == signal.shape)


def test_read_accepts_mp3_with_trailing_tags_or_concatenation(chirps):
    content = encode_bytes(chirps, "mp3")
    lyrics = b"LYRICSBEGININD0000210LYR00300" + b"la " * 100 + b"000329LYRICS200"
    id3 = b"TAG" + "Déjà vu".encode("latin-1").ljust(125, b"\0")
    assert open_bytes(content + lyrics + id3).read().shape == chirps.shape
    assert open_bytes(2 * content).read().shape[1] / SAMPLE_RATE == pytest.approx(8, abs=0.1)


def test_read_decodes_all_variable_rate_mp3_in_wav(chirps):
    noise = np.random.default_rng(0).normal(0, 0.1, (2, SAMPLE_RATE))
    frames = encode_bytes(np.hstack([noise, chirps]), "mp3")
    fields = struct.pack("<HHIIHHH", 0x55, 2, SAMPLE_RATE, 16_000, 1, 0, 12) + bytes(12)
    body = b"WAVEfmt " + struct.pack("<I", 30) + fields + b"data" + struct.pack("<I", len(frames))
    content = b"RIFF" + struct.pack("<I", len(body) + len(frames)) + body + frames
    assert open_bytes(content).read().shape[1] / SAMPLE_RATE == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mts"])
def test_read_keeps_late_audio_in_sync(chirps, encode_media, measure_delay_s, suffix):
    encode_media(f"late.{suffix}", "aac", chirps, video="libx264", start_s=1.5)
    assert measure_delay_s(audio.read(f"late.{suffix}")[0], chirps) == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_read_fills_dropout_with_silence(chirps, encode_media, measure_delay_s, suffix):
    encode_media(f"gap.{suffix}", "aac", chirps, video="libx264", gap_s=(1, 2))
    with pytest.warns(UserWarning, match=r"no audio for 1.0\d s at 1.0 s"):
        decoded = audio.read(f"gap.{suffix}")[0]
    assert not decoded[:, 50_000:94_000].any()
    assert abs(measure_delay_s(decoded[:, 100_000:], chirps[:, 100_000:])) < 1e-3


def test_read_selects_default_or_requested_track(chirps, encode_media, run_command):
    encode_media("two.mkv", "flac", chirps[:1], chirps, default_index=1)
    with pytest.warns(UserWarning, match=r"2 audio tracks; using track 2 \(flac, 2 channel.*fra"):
        assert audio.read("two.mkv")[0].shape == chirps.shape
    np.testing.assert_allclose(audio.read("two.mkv", track=1)[0], chirps[0], atol=1e-4)
    with pytest.raises(UnbraidError, match=r"`track=3` is out of range: .* 1 \(flac"):
        audio.read("two.mkv", track=3)

    described = json.loads(run_command("info", "two.mkv", "--track", "1", "--json"))
    assert [track["language"] for track in described["tracks"]] == ["eng", "fra"]
    assert "2 (flac, 2 channel(s), fra, default)" in run_command("info", "two.mkv", "--track", "1")
    run_command("denoise", "two.mkv", "--track", "1", "-o", "clean.wav")
    assert audio.read("clean.wav")[0].ndim == 1
    Path("list.txt").write_text("two.mkv\n")
    run_command(
        "batch", "denoise", "list.txt", "--track", 1, "--format", "m4a", "--jobs", 1, "-o", "out"
    )
    assert audio.read("out/two.m4a")[0].ndim == 1


def test_read_identifies_format_by_content(chirps, encode_media):
    encode_media("a.m4a", "aac", chirps)
    assert si_sdr(audio.read(Path("a.m4a").rename("a.wav"))[0], chirps).min() > 20


def test_read_does_not_follow_playlists(chirps):
    audio.write("private.wav", chirps, SAMPLE_RATE)
    with pytest.raises(UnbraidError, match="not audio"):
        open_bytes(b"ffconcat version 1.0\nfile private.wav\n", "list.mp3")


def test_read_names_file_and_cause_of_failure(encode_media):
    Path("empty.wav").touch()
    Path("text.wav").write_text("not a recording")
    Path("directory.wav").mkdir()
    encode_media("mute.mp4", "aac", video="mpeg4")
    soundfile.write("header.wav", np.zeros(0), SAMPLE_RATE)
    soundfile.write("nan.wav", [0.0, np.nan], SAMPLE_RATE, "FLOAT")
    causes = {
        "empty.wav": "not audio",
        "text.wav": "not audio",
        "directory.wav": "not a file",
        "mute.mp4": "no audio samples",
        "header.wav": "no audio samples",
        "nan.wav": "NaN",
        "absent.wav": "does not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(UnbraidError, match=f"{name}.*{cause}"):
            audio.read(name)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "ogg", "opus"])
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_mutated_containers_are_read_or_rejected(chirps, suffix, data):
    content = bytearray(2 * encode_bytes(chirps[:, :2000], suffix))
    offsets = st.integers(0, 120) | st.integers(0, len(content) - 1)
    for offset, replacement in data.draw(st.lists(st.tuples(offsets, st.binary(max_size=4)))):
        content[offset : offset + len(replacement)] = replacement
    del content[data.draw(st.just(len(content)) | offsets) :]
    parts = find_parts(io.BytesIO(content), len(content))
    assert [part.start for part in parts] + [len(content)] == [0] + [part.end for part in parts]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            assert np.isfinite(next(open_bytes(content).blocks())).all()
    except UnbraidError as error:
        assert "input" in str(error)
