import dataclasses
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid import Speaker, UnbraidError, audio
from unbraid.codec import Model as CodecModel
from unbraid.lm import SpeechModel, acoustics
from unbraid.lm.model import WEIGHTS_FILENAME, Calibration
from unbraid.samples import TALKERS

SAMPLE_RATE = 16_000
VERSION_1 = Path(__file__).parent / "version-1"


@pytest.fixture(scope="module")
def transcribe_audio():
    import transformers

    name = "openai/whisper-tiny"
    processor = transformers.WhisperProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)

    @torch.inference_mode()
    def transcribe_audio(speech, sample_rate):
        inputs = processor(
            audio.resample(speech, sample_rate, SAMPLE_RATE), sampling_rate=SAMPLE_RATE
        )
        ids = model.generate(torch.tensor(np.array(inputs.input_features)), language="en")
        return processor.tokenizer.normalize(processor.decode(ids[0], skip_special_tokens=True))

    return transcribe_audio


def compute_median_f0(speech, sample_rate):
    f0_hz = acoustics.estimate_f0(speech, sample_rate)
    return np.median(f0_hz[f0_hz > 0])


@pytest.mark.parametrize(("sample_speaker", "with_text"), [(0, True), (1, False)])
def test_speech_is_recognized_and_matches_prompt_f0(
    speaker, sample_utterances, transcribe_audio, sample_speaker, with_text
):
    prompt = speaker.prompt(
        sample_utterances[sample_speaker],
        SAMPLE_RATE,
        TALKERS[sample_speaker].sentence if with_text else None,
    )
    speech = speaker.speak("My brother found 12 apples. They were under the kitchen table.", prompt)
    expected = "my brother found 12 apples they were under the kitchen table".split()
    recognized = transcribe_audio(speech, speaker.rate).split()
    assert sum(word not in recognized for word in expected) <= 2, recognized
    ratio = compute_median_f0(speech, speaker.rate) / compute_median_f0(
        sample_utterances[sample_speaker], SAMPLE_RATE
    )
    assert ratio == pytest.approx(1, abs=0.1)
    assert 0.1 < abs(speech).max() < 1


@pytest.mark.parametrize(
    ("text", "is_rising"), [("Are you alone?", True), ("You are alone.", False)]
)
def test_final_f0_rises_only_in_yes_no_question(speaker, text, is_rising):
    f0_hz = acoustics.estimate_f0(speaker.speak(text), speaker.rate)
    voiced_f0_hz = f0_hz[f0_hz > 0]
    semitones = 12 * np.log2(np.median(voiced_f0_hz[-15:]) / np.median(voiced_f0_hz))
    assert semitones > 2 if is_rising else semitones < 0


def test_comma_makes_silent_pause(speaker):
    def count_silent_frames(text):
        speech = speaker.speak(text)
        levels = speech.reshape(-1, speaker.rate // 100).std(1)
        return np.count_nonzero(np.trim_zeros(levels > 0.1 * speech.std()) == 0)

    assert count_silent_frames("No, Anna ran.") >= count_silent_frames("No Anna ran.") + 10


def test_speak_stream_yields_sentence_before_reading_next_and_matches_speak(speaker):
    lines = ["Good morning.\n", "Come in.\n"]
    unread_lines = iter(lines)
    blocks = speaker.speak_stream(unread_lines)
    first_block = next(blocks)
    assert unread_lines.__length_hint__() == 1 and len(first_block) < speaker.rate
    actual, expected = np.concatenate([first_block, *blocks]), speaker.speak("".join(lines))
    assert np.std(actual - expected) < 0.03 * expected.std()  # bfloat16 rounding, where it is used


def test_speak_command_writes_to_pipe_before_input_ends():
    command = [sys.executable, "-m", "unbraid", "speak", "-", "-o", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"Hello.\n")
        process.stdin.flush()
        head = process.stdout.read(48_000)
        process.stdin.close()
        data = head + process.stdout.read()
    assert process.returncode == 0
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        assert file.comment.startswith("Synthetic speech") and file.samplerate == 24_000
        assert 0.1 < abs(file.read()).max() < 1


def test_prompt_noise_is_not_imitated(speaker, sample_utterances):
    speech = sample_utterances[1][: 3 * SAMPLE_RATE]
    noisy = speech + np.random.default_rng(0).normal(0, 0.3 * speech.std(), len(speech))

    def measure_noise_floor(denoise):
        output = speaker.speak("Hello.", speaker.prompt(noisy, SAMPLE_RATE, denoise=denoise))
        return np.quantile(output.reshape(-1, 480).std(1), 0.2) / output.std()

    assert measure_noise_floor(True) < measure_noise_floor(False) / 3


def test_speed_scales_duration(speaker):
    text = "The train for the coast is waiting at the second platform"
    slow, fast = (speaker.generate(text, speed=speed).shape[1] for speed in (0.75, 1.5))
    assert slow / fast == pytest.approx(1.8, abs=0.15)


def test_prompt_is_invariant_to_sample_rate_and_level(speaker, sample_utterances):
    speech = sample_utterances[1][: 4 * SAMPLE_RATE]
    expected = speaker.prompt(speech, SAMPLE_RATE)
    for variant in ([speech, -speech], [0 * speech, speech], speech / 256):
        prompt = speaker.prompt(np.array(variant), SAMPLE_RATE)
        assert (prompt.codes[0, 0] == expected.codes[0, 0]).mean() > 0.8
        np.testing.assert_allclose(prompt.f0_hz, expected.f0_hz, rtol=0.02)


def test_prompt_crops_long_recording_and_its_alignment(speaker, sample_utterances):
    padded = np.pad(sample_utterances[2], (15 * SAMPLE_RATE, 0))
    prompt = speaker.prompt(padded, SAMPLE_RATE, TALKERS[2].sentence)
    assert prompt.codes.shape[2] == 125
    assert prompt.durations.sum() == len(prompt.f0_hz) == 1000
    assert len(prompt.phonemes) == len(prompt.durations) > 70


def test_prompt_omits_mismatched_transcript_with_warning(speaker, sample_utterances):
    with pytest.warns(UserWarning, match="does not match its transcript"):
        prompt = speaker.prompt(sample_utterances[0], SAMPLE_RATE, TALKERS[1].sentence)
    assert len(prompt.phonemes) == len(prompt.durations) == 0


@pytest.mark.parametrize("kind", ["zeros", "offset", "noise", "one sample"])
def test_prompt_rejects_unvoiced_audio(speaker, kind):
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE)
    signals = {
        "zeros": 0 * noise,
        "offset": 0 * noise + 0.3,
        "noise": noise,
        "one sample": noise[:1],
    }
    with pytest.raises(UnbraidError, match="no voice"):
        speaker.prompt(signals[kind], SAMPLE_RATE)


@pytest.mark.parametrize(
    "options", [{"speed": 0}, {"temperature": np.nan}, {"seed": -1}, {"prompt": "voice.wav"}]
)
def test_speak_rejects_invalid_option(speaker, options):
    with pytest.raises(UnbraidError, match=next(iter(options))):
        speaker.speak("Hello.", **options)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".opus"])
def test_speak_file_tags_output_as_synthetic(speaker, tmp_path, suffix):
    speaker.speak_file("Hi.", tmp_path / f"out{suffix}")
    with soundfile.SoundFile(tmp_path / f"out{suffix}") as file:
        assert file.comment.startswith("Synthetic speech")


def test_speak_command_matches_library(speaker, run_command):
    sample_speaker = TALKERS[1]
    Path("text.txt").write_bytes("\ufeffGood\r\nmorning.\r\n".encode())
    voice = ["--prompt", sample_speaker.speech, "--prompt-text", sample_speaker.sentence]
    Path("lexicon.txt").write_text("morning = night")
    options = "--lexicon", "lexicon.txt", "--seed", 3, "-o", "out.wav"
    run_command("speak", "--text-file", "text.txt", *voice, *options)
    expected = speaker.speak("Good night.", speaker.prompt_file(*voice[1::2]), seed=3)
    np.testing.assert_allclose(audio.read("out.wav")[0], expected, atol=1e-6)


def test_speak_command_rejects_bad_input_and_writes_nothing(run_command):
    audio.write("silence.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    Path("lexicon.txt").write_text("Hi")
    Path("latin1.txt").write_bytes("café".encode("latin-1"))
    invalid_arguments = {
        "no words": [""],
        "cannot read": ["Привет"],
        "one text": [],
        "not UTF-8": ["--text-file", "latin1.txt"],
        "give --prompt too": ["Hi", "--prompt-text", "Hello"],
        "silence.wav is silent": ["Hi", "--prompt", "silence.wav"],
        "Line 1 of": ["Hi", "--lexicon", "lexicon.txt"],
        "not a speech model": ["Hi", "--model", "."],
    }
    for cause, arguments in invalid_arguments.items():
        assert cause in run_command("speak", *arguments, "-o", "out.wav", fails=True)
    overwrites_input = ["Hi", "--prompt", "silence.wav", "-o", "silence.wav", "--force"]
    assert "also an input" in run_command("speak", *overwrites_input, fails=True)
    assert {path.name for path in Path().iterdir()} == {"silence.wav", "latin1.txt", "lexicon.txt"}


def test_speak_command_validates_stdin_before_importing_pytorch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "unbraid", "speak", "-", "-o", "out.wav"]
    result = subprocess.run(command, input="你好".encode(), capture_output=True, cwd=tmp_path)
    assert b"cannot read" in result.stderr
    assert b"torch" not in result.stderr


def test_load_rejects_different_codec(codec_model, tmp_path):
    changed = codec_model.tensors | {"codebook.0": codec_model.tensors["codebook.0"][::-1]}
    config = codec_model.config.model_dump(exclude={"format", "version", "sha256"})
    CodecModel.create(changed, **config).save(tmp_path)
    with pytest.raises(UnbraidError, match=f"trained on codec {codec_model.fingerprint}"):
        Speaker.load(codec=tmp_path)


def test_version_1_model_generates_without_calibration(speaker, run_command):
    stored = Speaker(SpeechModel.load(VERSION_1), speaker.codec)
    assert stored.model.calibration == Calibration()
    assert stored.generate("Hello.").shape[0] == 2
    assert "speech model" in run_command("info", VERSION_1)
    with pytest.raises(UnbraidError, match="its words"):
        stored.prompt_file(TALKERS[0].speech)


@pytest.mark.parametrize("content", ["{", '{"duration_scale": 0}', '{"f0_contrst": 1}'])
def test_load_rejects_invalid_calibration(tmp_path, content):
    SpeechModel.load(VERSION_1).save(tmp_path)
    (tmp_path / "calibration.json").write_text(content)
    with pytest.raises(UnbraidError, match=r"calibration\.json is invalid"):
        SpeechModel.load(tmp_path)


def test_load_rejects_inconsistent_model(speaker, tmp_path):
    model = SpeechModel.load(VERSION_1)
    name, weight = next(iter(model.weights.items()))
    for change in (
        {"config": model.config.model_copy(update={"width": 8192, "first_layers": 64})},
        {"config": model.config.model_copy(update={"levels": 64})},
        {"config": model.config.model_copy(update={"aligned": True})},
        {"weights": model.weights | {name: weight * np.nan}},
        {"weights": model.weights | {name: np.tile(weight, 2)}},
    ):
        dataclasses.replace(model, **change).save(tmp_path, force=True)
        with pytest.raises(UnbraidError, match=r"damaged|do not match"):
            Speaker(SpeechModel.load(tmp_path), speaker.codec)


@settings(max_examples=60)
@given(st.integers(0, 6000), st.binary(min_size=1, max_size=8))
def test_load_rejects_corrupted_model_or_gives_same_weights(
    speaker, tmp_path_factory, index, corruption
):
    data, directory = (VERSION_1 / WEIGHTS_FILENAME).read_bytes(), tmp_path_factory.getbasetemp()
    (directory / WEIGHTS_FILENAME).write_bytes(
        data[:index] + corruption + data[index + len(corruption) :]
    )
    try:
        model = Speaker(SpeechModel.load(directory), speaker.codec).model
    except UnbraidError:
        return
    np.testing.assert_equal(vars(model), vars(SpeechModel.load(VERSION_1)))
