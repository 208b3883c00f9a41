import errno
import io
import resource
import signal
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from unbraid import audio
from unbraid.audio import Recording
from unbraid.errors import UnbraidError
from unbraid.metrics import si_sdr

SAMPLE_RATE = 48_000
AUDIO_SUFFIXES = [".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus"]
TAGS = {"title": "Déjà 声", "artist": "Ann", "album": "Calls"}

pytestmark = pytest.mark.filterwarnings("error")


def copy_recording(input_path, output_path, track=None):
    recording = Recording.open(input_path, track=track)
    audio.write(output_path, recording.read(), recording.rate, like=recording)


def decode_video(path):
    """Return the frames, and their times from the start of the file."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        times_s = np.array([frame.time for frame in frames]) - container.start_time / av.time_base
    return np.array([frame.to_ndarray() for frame in frames]), times_s


@pytest.mark.parametrize("suffix", [*AUDIO_SUFFIXES, ".FLAC", ".mp4", ".mov", ".mkv", ".webm"])
@pytest.mark.parametrize("sample_rate", [16_000, 48_000])
def test_write_round_trips_deterministically_at_exact_length(chirps, suffix, sample_rate):
    path, chirps = Path(f"a:голос\udcff/声{suffix}"), chirps[:, :70_001]  # just over one block
    audio.write(path, chirps, sample_rate)
    decoded, decoded_rate = audio.read(path)
    assert (decoded_rate, decoded.shape) == (sample_rate, chirps.shape)
    assert si_sdr(decoded, chirps).min() > 20
    audio.write(f"again{suffix}", chirps, sample_rate)
    if suffix != ".ogg":  # libsndfile draws a random serial number
        assert Path(f"again{suffix}").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("suffix", AUDIO_SUFFIXES)
@pytest.mark.parametrize("sample_count", [1, 100, 1025])
def test_write_keeps_length_of_short_audio(chirps, suffix, sample_count):
    audio.write(f"a{suffix}", chirps[0, 9 : 9 + sample_count], SAMPLE_RATE)
    assert audio.read(f"a{suffix}")[0].shape == (sample_count,)


@pytest.mark.parametrize(
    ("suffix", "sample_rate", "expected_rate"),
    [
        (".opus", 44_100, 48_000),
        (".opus", 11_025, 12_000),
        (".ogg", 384_000, 192_000),
        (".ogg", 1_000, 8_000),
        (".mp3", 96_000, 48_000),
        (".m4a", 768_000, 96_000),
    ],
)
def test_write_resamples_to_supported_rate(suffix, sample_rate, expected_rate):
    def make_tone(rate):
        return 0.3 * np.sin(2 * np.pi * 300 * np.arange(rate) / rate)

    with pytest.warns(UserWarning, match=f"from {sample_rate} to {expected_rate} Hz"):
        audio.write(f"a{suffix}", make_tone(sample_rate), sample_rate)
    decoded, decoded_rate = audio.read(f"a{suffix}")
    assert decoded_rate == expected_rate and si_sdr(decoded, make_tone(expected_rate)) > 20


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".m4a", ".ogg", ".opus"])
@pytest.mark.parametrize("channel_count", range(3, 9))
def test_write_keeps_channel_order(suffix, channel_count):
    frequencies_hz = 40 + 10 * np.arange(channel_count)  # low enough for an LFE channel
    tones = 0.2 * np.sin(2 * np.pi * np.outer(frequencies_hz, np.arange(48_000)) / SAMPLE_RATE)
    audio.write(f"a{suffix}", tones, SAMPLE_RATE)
    spectra = np.abs(np.fft.rfft(audio.read(f"a{suffix}")[0]))
    np.testing.assert_array_equal(spectra.argmax(axis=1), frequencies_hz)


@pytest.mark.parametrize("suffix", [".ogg", ".opus"])
def test_write_stores_centre_channel_second_in_ogg(chirps, suffix):
    audio.write(f"a{suffix}", chirps[0] * np.c_[[0, 0, 1, 0, 0, 0]], SAMPLE_RATE)
    assert soundfile.read(f"a{suffix}")[0].std(axis=0).argmax() == 1  # libsndfile does not reorder


@pytest.mark.parametrize(
    ("name", "sample_format", "subtype", "step"),
    [
        ("a.wav", None, "FLOAT", 0),
        ("a.wav", "int16", "PCM_16", 2**-15),
        ("a.wav", "int24", "PCM_24", 2**-23),
        ("a.flac", None, "PCM_24", 2**-23),
        ("a.flac", "int16", "PCM_16", 2**-15),
    ],
)
def test_write_rounds_to_sample_format(chirps, name, sample_format, subtype, step):
    audio.write(name, chirps, SAMPLE_RATE, sample_format=sample_format)
    assert soundfile.info(name).subtype == subtype
    assert np.abs(soundfile.read(name)[0].T - chirps).max() <= step / 2


def test_flac_output_keeps_16_bits(chirps, run_command):
    soundfile.write("a.flac", chirps.T, SAMPLE_RATE, "PCM_16")
    run_command("denoise", "a.flac", "-o", "clean.flac")
    run_command("denoise", "a.flac", "-o", "deep.flac", "--sample-format", "int24")
    audio.write("copy.flac", *audio.read("a.flac"))
    subtypes = [soundfile.info(f"{name}.flac").subtype for name in ("clean", "deep", "copy")]
    assert subtypes == ["PCM_16", "PCM_24", "PCM_16"]


@pytest.mark.parametrize(
    ("name", "channel_count", "sample_format", "cause"),
    [
        ("a.flac", 1, "float32", "give int16 or int24"),
        ("a.mp3", 1, "int16", "omit it"),
        ("a.mp3", 3, None, "at most 2 channels"),
        ("a.txt", 1, None, r"\.m4a"),
    ],
)
def test_write_rejects_what_the_format_cannot_store(name, channel_count, sample_format, cause):
    with pytest.raises(UnbraidError, match=cause):
        audio.write(name, np.zeros((channel_count, 9)), SAMPLE_RATE, sample_format=sample_format)
    assert not list(Path().iterdir())


def test_write_never_clips(chirps):
    loud = 4 * chirps / np.abs(chirps).max()
    audio.write("a.wav", loud, SAMPLE_RATE)
    np.testing.assert_array_equal(audio.read("a.wav")[0], loud)
    for name, sample_format in [("b.flac", None), ("b.wav", "int16")]:
        with pytest.warns(UserWarning, match="attenuated by 12.04 dB"):
            audio.write(name, loud, SAMPLE_RATE, sample_format=sample_format)
        np.testing.assert_allclose(audio.read(name)[0], loud / 4, atol=2**-15)


@pytest.mark.parametrize("input_suffix", AUDIO_SUFFIXES)
@pytest.mark.parametrize("output_suffix", AUDIO_SUFFIXES)
def test_write_keeps_tags(chirps, encode_media, input_suffix, output_suffix):
    tags = TAGS | {"REPLAYGAIN_TRACK_GAIN": "-3 dB"}
    encode_media("tagged.flac", "flac", chirps[:, :5000], tags=tags)
    copy_recording("tagged.flac", f"input{input_suffix}")
    copy_recording(f"input{input_suffix}", f"output{output_suffix}")
    with av.open(f"output{output_suffix}") as container:
        stored = container.metadata | container.streams[0].metadata
    stored = {key.lower(): value for key, value in stored.items()}
    assert stored.items() >= TAGS.items() and "replaygain_track_gain" not in stored


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".opus"])
def test_write_stores_comment_where_libsndfile_reads_it(chirps, suffix):
    audio.write_blocks(f"a{suffix}", [chirps[:, :999]], SAMPLE_RATE, 2, comment="Take 2")
    copy_recording(f"a{suffix}", f"b{suffix}")
    with soundfile.SoundFile(f"b{suffix}") as file:
        assert (file.comment, len(file.read())) == ("Take 2", 999)


@pytest.mark.parametrize("suffix", [".mp3", ".flac", ".m4a"])
def test_write_keeps_cover_art(chirps, suffix):
    with av.open("a.flac", "w") as container:
        stream = container.add_stream("flac", SAMPLE_RATE)
        cover = container.add_stream("png", width=8, height=8, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        container.mux(
            cover.encode(av.VideoFrame.from_ndarray(np.full((8, 8, 3), 7, "u1"), "rgb24"))
        )
        container.mux(cover.encode())
        frame = av.AudioFrame.from_ndarray(np.array(chirps), "fltp", "stereo")
        frame.sample_rate = SAMPLE_RATE
        container.mux(stream.encode(frame) + stream.encode())
    copy_recording("a.flac", f"b{suffix}")
    with av.open(f"b{suffix}") as container:
        assert (next(container.decode(video=0)).to_ndarray() == 7).all()
    assert audio.read(f"b{suffix}")[0].shape == chirps.shape


def test_separate_keeps_broadcast_wav_time_reference(chirps, run_command, voices):
    file = io.BytesIO()
    soundfile.write(file, chirps.T, SAMPLE_RATE, format="WAV")
    fields = b"Scene 4", b"Recorder", b"ID", b"2020-01-02", b"10:00:00", 2**32 + 5
    bext = struct.pack("<256s32s32s10s8sQ", *fields)
    body = b"WAVEbext" + struct.pack("<I", 602) + bext.ljust(602, b"\0") + file.getvalue()[12:]
    Path("take.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    voices[0].save("ann.voice")
    run_command("separate", "take.wav", "--voice", "ann.voice", "-o", "out")
    assert bext in Path("out/ann.wav").read_bytes()[:2000]


@pytest.mark.parametrize(
    ("input_name", "video", "codec", "output_name"),
    [
        ("a.mp4", "libx264", "aac", "b.mp4"),
        ("a.mp4", "libx264", "aac", "b.mkv"),
        ("a.mov", "mpeg4", "aac", "b.mov"),
        ("a.mkv", "libx264", "aac", "b.mkv"),
        ("a.mkv", "libx264", "aac", "b.mp4"),
        ("a.webm", "libvpx", "libopus", "b.webm"),
        ("a.mts", "libx264", "ac3", "b.mts"),
        ("a.mts", "libx264", "ac3", "b.mp4"),
        ("a.mpg", "mpeg2video", "mp2", "b.mpg"),
        ("a.flv", "libx264", "aac", "b.flv"),
        ("a.wmv", "wmv2", "wmav2", "b.wmv"),
        ("a.avi", "mpeg4", "pcm_s16le", "b.avi"),
    ],
)
@pytest.mark.parametrize("start_s", [0, 0.5])
def test_write_copies_video_in_sync(
    chirps, encode_media, measure_delay_s, input_name, video, codec, output_name, start_s
):
    # The audio ends before the video, which must not be reported as truncation.
    encode_media(input_name, codec, chirps[:, :70_000], video=video, start_s=start_s)
    copy_recording(input_name, output_name)
    (expected, input_times_s), (frames, times_s) = map(decode_video, (input_name, output_name))
    np.testing.assert_array_equal(frames, expected)
    delay_s = measure_delay_s(audio.read(output_name)[0], audio.read(input_name)[0])
    np.testing.assert_allclose(times_s - input_times_s, delay_s, atol=2e-3)


def test_write_copies_concatenated_transport_streams_in_sync(chirps, encode_media, measure_delay_s):
    encode_media("first.ts", "aac", 0 * chirps, video="libx264")
    encode_media("second.ts", "aac", chirps, video="libx264")
    Path("both.ts").write_bytes(Path("first.ts").read_bytes() + Path("second.ts").read_bytes())
    with pytest.warns(UserWarning, match=r"no audio for 0.0\d s at 4.0 s"):
        copy_recording("both.ts", "both.mp4")
    times_s = decode_video("both.mp4")[1]
    assert len(times_s) == 200
    assert measure_delay_s(audio.read("both.mp4")[0], chirps) == pytest.approx(
        times_s[100], abs=0.05
    )


def test_denoise_replaces_only_the_selected_track(chirps, encode_media, run_command):
    encode_media("a.mp4", "aac", chirps, chirps[:1], video="libx264", tags=TAGS)
    run_command("denoise", "a.mp4", "--track", "2", "-o", "b.mp4")
    np.testing.assert_array_equal(decode_video("b.mp4")[0], decode_video("a.mp4")[0])
    np.testing.assert_array_equal(audio.read("b.mp4", track=1)[0], audio.read("a.mp4", track=1)[0])
    cleaned = Recording.open("b.mp4", track=2)
    assert cleaned.source.track.language == "fra" and cleaned.source.tags["title"] == TAGS["title"]
    assert cleaned.read().shape == (1, chirps.shape[1])


def test_write_copies_subtitles_and_chapters_or_warns(chirps, encode_media):
    encode_media("plain.mkv", "flac", chirps, video="mpeg4")
    Path("a.srt").write_text("1\n00:00:01,000 --> 00:00:09,000\nHello\n")
    with av.open("plain.mkv") as plain, av.open("a.srt") as text, av.open("a.mkv", "w") as output:
        streams = [*plain.streams, *text.streams]
        copies = {stream.type: output.add_stream_from_template(stream) for stream in streams}
        output.add_attachment("font.ttf", "font/ttf", b"glyphs")
        output.set_chapters([{"id": 1, "start": 0, "end": 2, "time_base": Fraction(1)}])
        for packet in [*plain.demux(), *text.demux()]:
            if packet.size:
                packet.stream = copies[packet.stream.type]
                output.mux(packet)
    copy_recording("a.mkv", "b.mkv")
    with av.open("b.mkv") as container:
        assert len(container.chapters()) == 1 and container.streams.attachments[0].data == b"glyphs"
        assert bytes(next(container.demux(subtitles=0))) == b"Hello"
    with pytest.warns(UserWarning, match="b.mp4 cannot store the"):
        copy_recording("a.mkv", "b.mp4")


def test_write_keeps_video_rotation(chirps):
    with av.open("a.mp4", "w") as container:
        video_stream = container.add_stream("mpeg4", 25, width=32, height=32)
        video_stream.set_display_rotation(90)
        stream = container.add_stream("aac", SAMPLE_RATE)
        container.mux(video_stream.encode(av.VideoFrame(32, 32, "yuv420p")) + video_stream.encode())
        frame = av.AudioFrame.from_ndarray(np.array(chirps), "fltp", "stereo")
        frame.sample_rate = SAMPLE_RATE
        container.mux(stream.encode(frame) + stream.encode())
    copy_recording("a.mp4", "b.mp4")
    with av.open("b.mp4") as container:
        assert next(container.decode(video=0)).rotation == 90


def test_write_rejects_video_that_the_container_cannot_hold(chirps, encode_media):
    encode_media("a.mp4", "aac", chirps, video="libx264")
    with pytest.raises(UnbraidError, match=r"b.webm.*\.mkv"):
        copy_recording("a.mp4", "b.webm")
    assert list(Path().iterdir()) == [Path("a.mp4")]


def test_write_stems_leaves_files_unchanged_on_failure(chirps):
    def iter_blocks():
        yield np.stack([chirps, chirps])
        raise KeyboardInterrupt

    Path("a.wav").write_text("old")
    with pytest.raises(UnbraidError, match="force=True"):
        audio.write("a.wav", chirps, SAMPLE_RATE)
    with pytest.raises(KeyboardInterrupt):
        audio.write_stems(["a.wav", "b.flac"], iter_blocks(), SAMPLE_RATE, 2, force=True)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", AUDIO_SUFFIXES)
@pytest.mark.parametrize(("sample_count", "max_bytes"), [(50_000, 0), (50_000, 9_000), (3, 30)])
def test_write_reports_the_system_error_when_space_runs_out(
    chirps, capfd, suffix, sample_count, max_bytes
):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            audio.write(f"a{suffix}", chirps[:, :sample_count], SAMPLE_RATE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, f"a{suffix}")
    assert not list(Path().iterdir()) and not capfd.readouterr().err
