"""Quality of `speak`: python benchmarks/speak_quality.py [PART]...

The parts are default, no-text, ceiling, prompts and tokens.
`tokens` is the paper's comparison. It trains two models in the directory that $WORK names.
"""

import os
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import scipy.signal
import torch
from common import DATA_DIRECTORY, SAMPLE_RATE, print_header, print_row
from speak_trials import (
    compute_similarities,
    compute_word_error_rate,
    format_mos_and_cosine,
    load_trials,
)

from unbraid import Codec, Speaker, audio
from unbraid.codec import Model
from unbraid.corpus import read_corpus

SENTENCE_COUNT = 7  # for each speaker
COLUMNS = "Predicted MOS", "Cosine", "Nearest speaker", "WER, %"
PROMPT_SNR_DB = 10


def score_clips(clips, trials):
    """Return the cells of COLUMNS."""
    is_nearest = compute_similarities(clips, trials)[1]
    return (
        *format_mos_and_cosine(clips, trials),
        f"{is_nearest.sum()} of {len(clips)}",
        f"{100 * compute_word_error_rate(clips, trials):.1f}",
    )


def synthesize_trials(speaker, trials, build_prompt):
    prompts = map(cache(build_prompt), (trial.prompt for trial in trials))
    return [
        audio.resample(speaker.speak(trial.target.text, prompt), speaker.rate, SAMPLE_RATE)
        for trial, prompt in zip(trials, prompts, strict=True)
    ]


def score_speaker(speaker, with_text=True):
    trials = load_trials("test", SENTENCE_COUNT)
    clips = synthesize_trials(
        speaker, trials, lambda u: speaker.prompt_file(u.path, u.text if with_text else None)
    )
    return score_clips(clips, trials)


def report_default():
    print_header("System", *COLUMNS)
    print_row("SESLM", *score_speaker(Speaker.load()))


def report_no_text():
    print_header("System", *COLUMNS)
    print_row("SESLM, without the transcript", *score_speaker(Speaker.load(), with_text=False))


def report_ceiling():
    codec, trials = Codec.load(), load_trials("test", SENTENCE_COUNT)
    clips = [codec.decode(codec.encode_file(trial.target.path, levels=8)) for trial in trials]
    print_header("System", *COLUMNS)
    print_row("The real sentence through the codec, 8 levels", *score_clips(clips, trials))


def add_kitchen_noise(speech):
    noise = audio.read(DATA_DIRECTORY / "noise/speech-commands/doing_the_dishes.flac")[0]
    noise = noise[-len(speech) :]
    return speech + noise * speech.std() / noise.std() * 10 ** (-PROMPT_SNR_DB / 20), SAMPLE_RATE


def simulate_telephone(speech):
    band_filter = scipy.signal.butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos")
    narrowband = scipy.signal.sosfilt(band_filter, speech).astype(np.float32)
    return audio.resample(narrowband, SAMPLE_RATE, 8000), 8000


def report_prompts():
    speaker, trials = Speaker.load(), load_trials("test", 1, shortest=True)
    print_header("Prompt", "Predicted MOS", "Cosine")
    for name, degrade, denoise in [
        ("Clean", lambda speech: (speech, SAMPLE_RATE), True),
        ("Noisy", add_kitchen_noise, True),
        ("Noisy, denoise=False", add_kitchen_noise, False),
        ("Telephone", simulate_telephone, True),
    ]:

        def build_prompt(utterance, degrade=degrade, denoise=denoise):
            speech, sample_rate = degrade(audio.read(utterance.path)[0])
            return speaker.prompt(speech, sample_rate, utterance.text, denoise=denoise)

        clips = synthesize_trials(speaker, trials, build_prompt)
        print_row(name, *format_mos_and_cosine(clips, trials))


def build_mimi_model():
    """Return Mimi's first eight codebooks as a codec model that `train_lm` accepts."""
    from codec_peers import load_mimi

    semantic = load_mimi().quantizer.semantic_residual_vector_quantizer
    acoustic = load_mimi().quantizer.acoustic_residual_vector_quantizer
    quantizers = acoustic, semantic
    tensors = {
        "analysis.weight": torch.cat([q.input_proj.weight[..., 0] for q in quantizers]),
        "synthesis.weight": torch.cat([q.output_proj.weight[..., 0] for q in quantizers], dim=1),
        "analysis.bias": torch.zeros(512),
        "synthesis.bias": torch.zeros(512),
        "codebook.0": torch.nn.functional.pad(semantic.layers[0].codebook.embed, (256, 0)),
    }
    tensors |= {f"codebook.{n + 1}": acoustic.layers[n].codebook.embed for n in range(7)}
    config = Model.load().config.model_dump(exclude={"format", "version", "sha256", "training"})
    return Model.create({k: v.detach().numpy() for k, v in tensors.items()}, training={}, **config)


def report_tokens():
    from unbraid.lm.training import preset, train_lm

    work_directory = Path(os.environ["WORK"])
    # With the ids of recipes/lm.py, the recipe's cache is valid here too.
    corpus = read_corpus(DATA_DIRECTORY / "librispeech/train")
    corpus = [replace(utterance, id=utterance.path.stem) for utterance in corpus][::3]
    settings = preset("tiny", steps=400, validate_every=400, network={"stepwise": True})
    print_header("Tokens", "bit/s, level 1", "Levels 2 to 8", "Without a model", *COLUMNS)
    for name, codec in {"SECodec": Model.load(), "Mimi": build_mimi_model()}.items():
        scores = train_lm(
            corpus,
            settings,
            work_directory / name,
            codec=codec,
            validation=read_corpus(DATA_DIRECTORY / "librispeech/dev"),
            cache=work_directory / "cache",
        )[-1]
        uniform_bitrate = np.log2(np.array(codec.vocabulary_sizes[:8]) - 1).sum() * codec.frame_rate
        bitrates = scores["first_bits_per_s"], scores["rest_bits_per_s"], uniform_bitrate
        speaker = Speaker.load(work_directory / name, codec=codec)
        print_row(name, *(f"{bitrate:.0f}" for bitrate in bitrates), *score_speaker(speaker))


if __name__ == "__main__":
    reports = {
        "default": report_default,
        "no-text": report_no_text,
        "ceiling": report_ceiling,
        "prompts": report_prompts,
        "tokens": report_tokens,
    }
    for name in sys.argv[1:] or reports:
        reports[name]()
