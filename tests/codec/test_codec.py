import numpy as np
import pytest

from unbraid import UnbraidError, audio, metrics
from unbraid.codec import Codec, Model, Tokens, api
from unbraid.codec.loudness import estimate_normalization

SAMPLE_RATE = 16_000


def compute_bitrate(tokens):
    return 8 * len(tokens.to_bytes()) / tokens.duration_s


def test_encode_meets_bitrate_and_stoi_increases_with_it(codec, speech):
    clip, scores = speech[: 4 * SAMPLE_RATE], []
    for requested in (500, 1100, 2200):
        tokens = codec.encode(clip, SAMPLE_RATE, bitrate=requested)
        assert requested - 30 < compute_bitrate(tokens) <= requested
        decoded = codec.decode(Tokens.from_bytes(tokens.to_bytes(), codec.model))
        scores.append(metrics.stoi(decoded, clip, SAMPLE_RATE))
    assert 0.8 < scores[0] < scores[1] < scores[2]
    assert scores[2] > 0.93


def test_default_precision_reaches_expected_pesq_on_real_speech(
    codec, shared_directory, compute_snr_db
):
    clip = audio.read(shared_directory / "data/librispeech/dev/1089/134686/1089-134686-0000.flac")[
        0
    ]
    default = Codec.load()
    tokens = default.encode(clip, SAMPLE_RATE)
    decoded = default.decode(tokens)
    assert compute_snr_db(decoded, codec.decode(tokens)) > 35
    assert metrics.pesq(decoded, clip, SAMPLE_RATE) > 2.3


def test_default_precision_gives_equal_codes_offline_streamed_and_batched(speech):
    default, clip = Codec.load(), speech[: 2 * SAMPLE_RATE]
    whole = default.encode(clip, SAMPLE_RATE, levels=8)
    encoder = default.encoder(SAMPLE_RATE, gains_db=whole.gains_db)
    chunks = [*map(encoder.push, clip.reshape(25, -1)), encoder.push(clip[:0], last=True)]
    batched = default.encode_batch([clip, clip[500:]], SAMPLE_RATE, levels=8)[0]
    np.testing.assert_array_equal(audio.join(chunks), whole.codes)
    np.testing.assert_array_equal(batched.codes, whole.codes)


@pytest.mark.parametrize("extra", [0, 1, 700])
def test_bitrate_limit_holds_across_windows_and_channels(codec, speech, monkeypatch, extra):
    monkeypatch.setattr(api, "WINDOW_S", 2)
    stereo = speech[: 2 * (2 * SAMPLE_RATE + extra)].reshape(2, -1)
    assert 1400 < compute_bitrate(codec.encode(stereo, SAMPLE_RATE, bitrate=1500)) <= 1500


@pytest.mark.parametrize("sample_rate", [24_000, 16_000])
def test_streaming_in_80_ms_chunks_matches_offline(codec, speech, compute_snr_db, sample_rate):
    clip = speech[: round(1.3 * sample_rate)]
    whole = codec.encode(clip, sample_rate, levels=8)
    encoder = codec.encoder(sample_rate, gains_db=whole.gains_db)
    decoder = codec.decoder(sample_rate, gains_db=whole.gains_db)
    step = sample_rate * 80 // 1000
    codes = [encoder.push(clip[start : start + step]) for start in range(0, len(clip), step)]
    if sample_rate == codec.rate:
        assert {chunk.shape for chunk in codes[:-1]} == {(8, 1)}
    codes.append(encoder.push(clip[:0], last=True))
    np.testing.assert_array_equal(audio.join(codes), whole.codes)
    decoded = audio.join(decoder.push(chunk, last=chunk is codes[-1]) for chunk in codes)
    assert compute_snr_db(decoded[: len(clip)], codec.decode(whole)) > 80
    with pytest.raises(UnbraidError, match="has ended"):
        encoder.push(clip)


@pytest.mark.parametrize("options", [{"levels": 4}, {"bitrate": 2000}])
def test_batch_matches_individual_clips(codec, speech, compute_snr_db, options):
    clips = [
        speech[:9000],
        speech[:30_000],
        speech[9000:25_000].reshape(2, -1),
        speech[None, :7000],
    ]
    batch = codec.encode_batch(clips, SAMPLE_RATE, **options)
    for clip, tokens, decoded in zip(clips, batch, codec.decode_batch(batch), strict=True):
        individual = codec.encode(clip, SAMPLE_RATE, **options)
        np.testing.assert_array_equal(tokens.codes, individual.codes)
        assert decoded.shape == clip.shape
        assert compute_snr_db(decoded, codec.decode(individual)) > 80


@pytest.mark.parametrize(
    ("shape", "sample_rate"),
    [((1,), 96_000), ((1,), 1000), ((1920,), 24_000), ((1, 3529), 44_100), ((3, 641), 8000)],
)
def test_round_trip_preserves_shape_and_sample_rate(codec, speech, shape, sample_rate):
    decoded = codec.decode(codec.encode(np.resize(speech[SAMPLE_RATE:], shape), sample_rate))
    assert (decoded.shape, decoded.dtype) == (shape, np.float32)
    assert np.isfinite(decoded).all()


@pytest.mark.parametrize("gain_db", [-40, 40])
def test_input_level_changes_gain_but_not_codes(codec, speech, gain_db):
    clip = speech[:SAMPLE_RATE]
    unscaled, scaled = (codec.encode(clip * 10 ** (db / 20), SAMPLE_RATE) for db in (0, gain_db))
    assert (unscaled.codes == scaled.codes).mean() > 0.9
    level_db = 20 * np.log10(codec.decode(scaled).std() / clip.std())
    assert level_db == pytest.approx(gain_db, abs=2)


def test_pauses_do_not_change_the_gain(speech):
    paused = np.pad(speech, (0, 5 * len(speech)))
    assert (
        estimate_normalization([paused[None]], SAMPLE_RATE).curve
        == estimate_normalization([speech[None]], SAMPLE_RATE).curve
    )


def test_silent_channel_stays_silent_and_gets_few_bits(codec, speech):
    tokens = codec.encode(np.stack([speech[:SAMPLE_RATE], np.zeros(SAMPLE_RATE)]), SAMPLE_RATE)
    assert abs(codec.decode(tokens)[1]).max() < 1e-4
    active_count, silent_count = np.count_nonzero(tokens.codes, axis=(1, 2))
    assert active_count > 2 * silent_count


@pytest.mark.parametrize(("scale", "offset"), [(1, 0.3), (0.05, -0.5)])
def test_dc_offset_does_not_lower_stoi(codec, speech, scale, offset):
    clip = scale * speech[: 2 * SAMPLE_RATE]
    assert (
        metrics.stoi(codec.decode(codec.encode(clip + offset, SAMPLE_RATE)), clip, SAMPLE_RATE)
        > 0.85
    )


def test_decode_batch_silences_zero_padded_frames(codec, speech, compute_snr_db):
    codes = codec.encode(speech[8000:16_000], SAMPLE_RATE, levels=8).codes
    padded = np.where(np.arange(codes.shape[1]) < 3, codes, 0)
    short, _ = codec.decode_batch(np.stack([padded, codes]))
    assert len(short) == codes.shape[1] * 1920 and not short[3 * 1920 :].any()
    assert compute_snr_db(short[: 3 * 1920], codec.decode(codes[:, :3])) > 80


def test_bare_codes_decode_at_the_models_rate(codec, speech):
    tokens = codec.encode(speech[:SAMPLE_RATE], SAMPLE_RATE, levels=3)
    assert tokens.codes.shape == (3, 13)
    assert tokens.vocabulary_sizes == codec.vocabulary_sizes[:3]
    assert codec.decode(tokens.codes).shape == (13 * 1920,)


@pytest.mark.parametrize(
    ("clip", "options", "message"),
    [
        (np.zeros((500, 2)), {}, "transpose"),
        (np.full(500, np.nan), {}, "NaN"),
        (np.zeros(500), {"bitrate": 50}, "at least 200"),
        (np.zeros(500), {"bitrate": np.nan}, "at least 200"),
        (np.zeros(500), {"levels": 0}, "1 to 32"),
        (np.zeros(500), {"levels": 8, "bitrate": 900}, "give one"),
    ],
)
def test_encode_rejects_invalid_input(codec, clip, options, message):
    with pytest.raises(UnbraidError, match=message):
        codec.encode(clip, SAMPLE_RATE, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cuda:99"},
        {"precision": "int8"},
        {"beam": 0},
        {"assignment": "x"},
        {"assignment": "node-game"},
    ],
)
def test_load_rejects_invalid_settings(options):
    with pytest.raises(UnbraidError):
        Codec.load(**options)


def test_decode_rejects_tokens_of_another_model(codec):
    config = codec.model.config.model_dump(exclude={"format", "version", "sha256"})
    other = Model.create({"codebook.0": np.zeros((3, 4), np.float16)}, **config)
    with pytest.raises(UnbraidError, match=f"made with model {other.fingerprint}"):
        codec.decode(Tokens.from_codes([[1]], other))
