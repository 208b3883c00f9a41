"""Rebuild the bundled samples. It requires `pip install piper-tts`, whose output varies by run."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from unbraid import audio, samples
from unbraid.diarization import Turn, write_rttm

SAMPLE_RATE = 16_000
MODEL_PATHS = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
ENROLLMENT_TEXT = """
When two people talk at once, their voices add up in the air, and a microphone hears only the sum.
Yet each voice has habits of its own. One is deep and slow, another quick and bright.
Have you ever tried to follow a single friend across a noisy room? You usually manage quite well.
The young judge poured a cup of orange juice, chose a thick book, and sat down by the window.
Five brown foxes jumped over the garden wall, while the old sheep dog slept in the shade.
Measure the cloth twice before you cut it, my aunt would say, and never rush a job that matters.
By Thursday the storm had blown itself out, leaving broken branches all along the southern road.
What a pleasure it was to hear the church bells again, ringing faintly through the evening fog!
"""
# The speaker, the pause before the line in seconds (negative for an interruption), and the line.
CONVERSATION_LINES = (
    ("john", 0.4, "Good morning, both of you. Shall we start with the garden, or with the roof?"),
    ("cori", 0.4, "The roof, please. It rained all night, and the bucket in the attic was full."),
    ("john", -1.3, "Again? I thought that we had fixed that corner in the spring."),
    ("ljspeech", 0.4, "We did, but the wind took three more tiles off the north side last week."),
    ("cori", -1.2, "And the builder cannot come before the end of the month, if he comes at all."),
    ("john", 0.5, "Then I will borrow the long ladder and have a look at it myself on Saturday."),
    (
        "ljspeech",
        -1.5,
        "You will do nothing of the kind. Remember what happened with the apple tree.",
    ),
    ("cori", 0.4, "My cousin has a van and a head for heights. I could ring her this evening."),
    ("john", -0.9, "All right, ring your cousin. Now, what about the garden?"),
    ("ljspeech", 0.4, "The garden, I am glad to say, has enjoyed the rain more than any of us."),
)


def load_voice(name):
    paths = (
        hf_hub_download("rhasspy/piper-voices", MODEL_PATHS[name] + suffix)
        for suffix in ("", ".json")
    )
    return PiperVoice.load(*paths)


def synthesize_speech(voice, text):
    speech = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
    return 0.5 * audio.resample(speech, voice.config.sample_rate, SAMPLE_RATE)


def synthesize_conversation(voices, lines):
    """Return a dict from each name in `voices` to its track of `lines`, and the turns."""
    tracks = {name: np.zeros(90 * SAMPLE_RATE, np.float32) for name in voices}
    turns, end = [], 0
    for name, pause_s, text in lines:
        speech = synthesize_speech(voices[name], text)
        is_loud = np.abs(speech) > 0.02 * np.abs(speech).max()
        speech = speech[is_loud.argmax() : len(speech) - is_loud[::-1].argmax()]
        start = end + round(pause_s * SAMPLE_RATE)
        end = start + len(speech)
        tracks[name][start:end] = 0.05 * speech / speech.std()
        turns.append(Turn(name, start / SAMPLE_RATE, end / SAMPLE_RATE))
    return {name: track[: end + SAMPLE_RATE // 2] for name, track in tracks.items()}, turns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, help="by default the package's samples")
    parser.add_argument("--quick", action="store_true", help="use the start of each text")
    options = parser.parse_args()
    if options.quick and not options.output:
        parser.error("--quick requires --output")
    directory = options.output or samples.CONVERSATION_TURNS.parent
    line_count = 4 if options.quick else None
    enrollment_text = " ".join(ENROLLMENT_TEXT.strip().splitlines()[:line_count])

    voices = {name: load_voice(name) for name in MODEL_PATHS}
    tracks, turns = synthesize_conversation(voices, CONVERSATION_LINES[:line_count])
    write_rttm(directory / samples.CONVERSATION_TURNS.name, turns, "conversation", force=True)
    for speaker in samples.TALKERS:
        voice = voices[speaker.name]
        for path, signal, sample_format in [
            (speaker.enrolment, synthesize_speech(voice, enrollment_text), None),
            (speaker.speech, synthesize_speech(voice, speaker.sentence), "int16"),
            (speaker.conversation, tracks[speaker.name], None),
        ]:
            audio.write(
                directory / path.name, signal, SAMPLE_RATE, sample_format=sample_format, force=True
            )


if __name__ == "__main__":
    main()
