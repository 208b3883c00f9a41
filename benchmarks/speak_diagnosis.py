"""Where `speak` loses quality: python benchmarks/speak_diagnosis.py [MODEL_DIRECTORY]

Each row replaces one more stage of an aligned model by the truth, on development speakers.
"""

import sys
from functools import cache

import numpy as np
import torch
from common import SAMPLE_RATE, print_header, print_row
from speak_trials import format_mos_and_cosine, load_trials

from unbraid import Speaker, audio
from unbraid.lm.acoustics import compute_median_log_f0, interpolate_log_f0
from unbraid.lm.generation import Generator
from unbraid.lm.prosody import GenerationConfig, Prosody

STAGES = "Nothing", "Durations and F0", "Also level 1", "Also levels 2 to 8"


@torch.inference_mode()
def generate_stage_codes(speaker, prompt, target, text):
    """Return the codes for each of STAGES, where `target` is the clip of the real sentence."""
    network, generator = speaker.network, Generator(speaker.network, prompt, GenerationConfig())
    relative_log_f0 = interpolate_log_f0(target.f0_hz) - compute_median_log_f0(prompt.f0_hz)
    prosody, encoded_text = (
        Prosody(target.durations, relative_log_f0),
        network.encode_phonemes(target.phonemes),
    )
    plan = network.text_conditioning.plan_from_prosody(network, prompt, encoded_text, prosody)
    conditioning = generator.build_conditioning(plan.text, plan.timeline)
    rng = np.random.default_rng(0)
    first_level = generator.sample_first_level(conditioning, plan.min_frame_count, rng)
    return (
        speaker.generate(text, prompt),
        generator.add_later_levels(first_level, conditioning),
        generator.add_later_levels(target.codes[0, 0].tolist(), conditioning),
        target.codes[0],
    )


def main():
    speaker, trials = Speaker.load(*sys.argv[1:]), load_trials("dev", 2, shortest=True)
    encode_clip = cache(lambda u, denoise: speaker.prompt_file(u.path, u.text, denoise=denoise))
    codes = [
        generate_stage_codes(
            speaker, encode_clip(prompt, True), encode_clip(target, False), target.text
        )
        for prompt, target, _ in trials
    ]
    print_header("True", "Predicted MOS", "Cosine")
    for stage, stage_codes in zip(STAGES, zip(*codes, strict=True), strict=True):
        clips = [
            audio.resample(speaker.codec.decode(c), speaker.rate, SAMPLE_RATE) for c in stage_codes
        ]
        print_row(stage, *format_mos_and_cosine(clips, trials))
    recordings = [audio.read(trial.target.path)[0] for trial in trials]
    print_row("The recording, without the codec", *format_mos_and_cosine(recordings, trials))


if __name__ == "__main__":
    main()
