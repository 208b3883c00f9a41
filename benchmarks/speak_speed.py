"""Speed of `speak` beside Piper: python benchmarks/speak_speed.py"""

import os
import time

import numpy as np
from common import DATA_DIRECTORY, build_test_text, measure_best_time, print_header, print_row

import unbraid
from unbraid.corpus import read_corpus

PIPER_MODEL = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
UTTERANCES = list(read_corpus(DATA_DIRECTORY / "librispeech/test"))
PROMPT = next(u for u in UTTERANCES if 4 < u.open().expected_sample_count / 16_000 < 6)


def load_piper():
    """Return a function from text to audio, and its sample rate. Needs `pip install piper-tts`."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", PIPER_MODEL + s) for s in ("", ".json"))
    )

    def synthesize(text):
        return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])

    return synthesize, voice.config.sample_rate


def main():
    start = time.perf_counter()
    speaker = unbraid.Speaker.load()
    prompt = speaker.prompt_file(PROMPT.path, PROMPT.text)
    speaker.speak(build_test_text(2), prompt)
    print(f"Imports, models, a prompt and the first words: {time.perf_counter() - start:.2f} s")
    prompt_time_s = measure_best_time(lambda: speaker.prompt_file(PROMPT.path, PROMPT.text))
    print(f"A prompt: {prompt_time_s:.2f} s")
    piper, piper_sample_rate = load_piper()
    print_header(
        "Words",
        "Speech, s",
        "SESLM, times real time",
        "Its tokens alone",
        "Piper",
        "First block, s",
    )
    for word_count in (2, 20, 170):
        text = build_test_text(word_count)
        duration_s, piper_duration_s = (
            len(speaker.speak(text, prompt)) / speaker.rate,
            len(piper(text)) / piper_sample_rate,
        )
        speeds = (
            duration_s / measure_best_time(lambda text=text: speaker.speak(text, prompt)),
            duration_s / measure_best_time(lambda text=text: speaker.generate(text, prompt)),
            piper_duration_s / measure_best_time(lambda text=text: piper(text)),
        )
        latency_s = measure_best_time(lambda text=text: next(speaker.speak_stream(text, prompt)))
        cells = (f"{speed:.0f}" for speed in speeds)
        print_row(word_count, f"{duration_s:.1f}", *cells, f"{latency_s:.2f}")


if __name__ == "__main__":
    main()
