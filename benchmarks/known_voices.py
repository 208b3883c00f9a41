"""Separation with known voices.

python benchmarks/known_voices.py PART [dev|test]

The parts: quality, best, discriminative, other_corpora, methods, rest, live, speed.
"""

import itertools
import sys
import time
import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
from common import (
    DATA_DIRECTORY,
    SAMPLE_RATE,
    load_speakers,
    measure_best_time,
    print_header,
    print_row,
)
from scenes import (
    ENROLLMENT_SAMPLE_COUNT,
    MIXTURE_SAMPLE_COUNT,
    compute_si_sdr_improvement,
    evaluate_pairs,
    get_enrollment_speech,
    get_source_speech,
    iter_noisy_examples,
    iter_pairs,
    learn_voice,
    normalize_power,
)
from sklearn.decomposition import NMF, non_negative_factorization
from threadpoolctl import threadpool_limits

import unbraid
from unbraid import audio
from unbraid.separation.recipe import PRESETS

STFT = audio.Stft.hann(1024, 256)
OTHER_SPEAKERS = ("arctic/bdl", "arctic/slt", "ljspeech")
SCORES = ("SI-SDRi", "Same sex", "Mixed")
BASELINES = {
    "scikit-learn, 64 atoms": {"n_components": 64},
    "scikit-learn, 16 atoms, random start": {"n_components": 16, "init": "random"},
}


def learn_baseline(speech, name):
    model = NMF(solver="mu", beta_loss=1, random_state=0, **BASELINES[name])
    return model.fit(np.abs(STFT.transform(speech))).components_


def separate_baseline(mixture, dictionaries):
    spectra, atoms = STFT.transform(mixture), np.vstack(dictionaries)
    activations = non_negative_factorization(
        np.abs(spectra), H=atoms, update_H=False, solver="mu", beta_loss=1
    )[0]
    parts = np.stack([h @ w for h, w in zip(np.hsplit(activations, 2), dictionaries, strict=True)])
    return STFT.inverse(spectra * (parts / (parts.sum(axis=0) + 1e-12)), len(mixture))


def run_unbraid(split, preset, pair, sources, **options):
    voices = [learn_voice(split, speaker, preset) for speaker in pair]
    return unbraid.separate(sources.sum(axis=0), SAMPLE_RATE, voices, **options)


def measure_quality(split):
    print_header("Method", *SCORES)
    for name in BASELINES:
        learned = {
            s: learn_baseline(get_enrollment_speech(split, s), name) for s in load_speakers(split)
        }

        def separate(pair, sources, learned=learned):
            return separate_baseline(sources.sum(axis=0), [learned[speaker] for speaker in pair])

        print_row(name, *evaluate_pairs(split, separate))
    for name, preset in [
        ("published preset", "published"),
        ("default without the refiner", unbraid.Recipe(mask="ratio")),
        ("default", "default"),
    ]:
        print_row(name, *evaluate_pairs(split, partial(run_unbraid, split, preset)))

    short = cache(
        lambda speaker: unbraid.learn(
            get_enrollment_speech(split, speaker)[: 5 * SAMPLE_RATE], SAMPLE_RATE
        )
    )
    scores = evaluate_pairs(
        split, lambda p, s: unbraid.separate(s.sum(0), SAMPLE_RATE, list(map(short, p)))
    )
    print_row("default, learned from 5 s", *scores)


def measure_best(split):
    print_header("Method", *SCORES)
    print_row(
        "best", *evaluate_pairs(split, partial(run_unbraid, split, "default", quality="best"))
    )


def measure_other_corpora(split):
    """Pairs of speakers from corpora that training never used, learned from up to 60 s."""
    speeches = [
        audio.join(
            audio.resample(*audio.read(path), SAMPLE_RATE) for path in audio.find_audio(directory)
        )
        for directory in (DATA_DIRECTORY / "other" / name for name in OTHER_SPEAKERS)
    ]
    voices = [
        unbraid.learn(speech[: -3 * MIXTURE_SAMPLE_COUNT][:ENROLLMENT_SAMPLE_COUNT], SAMPLE_RATE)
        for speech in speeches
    ]
    excerpts = [
        [0.05 * normalize_power(x) for x in np.split(speech[-3 * MIXTURE_SAMPLE_COUNT :], 3)]
        for speech in speeches
    ]
    print_header("Quality", "SI-SDRi")
    for level in "default", "best":
        gains = []
        for first, second in itertools.combinations(range(len(voices)), 2):
            for sources in map(np.stack, zip(excerpts[first], excerpts[second], strict=True)):
                pair, mixture = [voices[first], voices[second]], sources.sum(axis=0)
                stems = unbraid.separate(mixture, SAMPLE_RATE, pair, quality=level)
                gains.append(compute_si_sdr_improvement(stems, sources, mixture))
        print_row(level, f"{np.mean(gains):.2f}")


def measure_discriminative(split):
    """Discriminative NMF on the published preset, on every seventh pair."""
    print_header("Quality", "SI-SDRi of each pair")
    for level in ("default", "best"):
        gains = [
            compute_si_sdr_improvement(
                run_unbraid(split, "published", pair, sources, quality=level), sources, sum(sources)
            )
            for pair, sources in list(iter_pairs(split))[::7]
        ]
        print_row(
            level, ", ".join(f"{gain:.1f}" for gain in gains) + f"; mean {np.mean(gains):.2f}"
        )


def measure_methods(split):
    """The experiments of the SNMF paper, each as one change to the published preset."""
    published = PRESETS["published"]
    print_header("Method", *SCORES, "Hoyer sparsity of H")
    for name, changes in {
        "NMF": {"variant": "nmf+s", "learning_sparsity": 0, "sparsity": 0},
        "NMF+S": {"variant": "nmf+s"},
        "SNMF": {},
        "Exemplars": {"variant": "exemplar"},
        "Exemplars, 1,000, no context": {"variant": "exemplar", "atoms": 1000, "context": 0},
        "NMF, no context": {
            "variant": "nmf+s",
            "learning_sparsity": 0,
            "sparsity": 0,
            "context": 0,
        },
        "SNMF, no context": {"context": 0},
    }.items():
        recipe = replace(published, **changes)
        scores = evaluate_pairs(split, partial(run_unbraid, split, recipe))
        print_row(name, *scores, f"{compute_hoyer_sparsity(split, recipe):.2f}")
    for preset in PRESETS:
        oracle = cache(
            lambda s, preset=preset: unbraid.learn(
                get_source_speech(split, s), SAMPLE_RATE, preset=preset
            )
        )

        def separate(pair, sources, oracle=oracle):
            return unbraid.separate(sources.sum(axis=0), SAMPLE_RATE, list(map(oracle, pair)))

        print_row(f"Oracle, {preset} preset", *evaluate_pairs(split, separate), "")


def compute_hoyer_sparsity(split, recipe):
    """Return the mean sparsity of the activations in every seventh mixture."""
    details = (
        unbraid.inspect_separation(
            sources.sum(axis=0), SAMPLE_RATE, [learn_voice(split, name, recipe) for name in pair]
        )
        for pair, sources in list(iter_pairs(split))[::7]
    )
    return np.mean([each.hoyer_sparsity for each in details])


def measure_rest(split):
    def score_known_voice(speaker, speech, other):
        stems = unbraid.separate(speech + other, SAMPLE_RATE, [learn_voice(split, speaker)])
        return compute_si_sdr_improvement(stems[0], speech, speech + other)

    speaker_gains = [
        score_known_voice(p[n], s[n], s[1 - n]) for p, s in iter_pairs(split) for n in (0, 1)
    ]
    noise = [
        score_known_voice(speaker, speech, noise)
        for speaker, speech, noise, _ in iter_noisy_examples(split)
    ]
    print_header("One known voice against", "SI-SDRi")
    print_row("an unknown speaker", f"{np.mean(speaker_gains):.2f}")
    print_row("noise", f"{np.mean(noise):.2f}")


def measure_live(split):
    print_header("Latency, ms", "SI-SDRi", "Fraction of one core")
    for latency_ms in (4, 8, 32):
        gains, core_fractions = [], []
        for pair, sources in list(iter_pairs(split))[::2]:
            voices = [learn_voice(split, speaker) for speaker in pair]
            stream = unbraid.LiveSeparator(SAMPLE_RATE, voices, latency_ms=latency_ms)
            mixture, start = sources.sum(axis=0), time.process_time()
            blocks = [stream.push(block) for block in mixture.reshape(-1, stream.hop)]
            core_fractions.append((time.process_time() - start) * SAMPLE_RATE / len(mixture))
            stems = audio.join([*blocks, stream.flush()])[:, stream.latency_samples :]
            gains.append(compute_si_sdr_improvement(stems, sources, mixture))
        print_row(latency_ms, f"{np.mean(gains):.2f}", f"{np.mean(core_fractions):.0%}")


def measure_speed(split):
    pair, sources = next(iter_pairs(split))
    speeches, mixture = (
        [get_enrollment_speech(split, speaker) for speaker in pair],
        sources.sum(axis=0),
    )
    programs = {name: (partial(learn_baseline, name=name), separate_baseline) for name in BASELINES}
    programs["default"] = (
        partial(unbraid.learn, rate=SAMPLE_RATE),
        lambda mixture, voices: unbraid.separate(mixture, SAMPLE_RATE, voices),
    )
    print_header("Method", "Threads", "Learn 60 s, s", "Separate 8 s, x real time", "64 s")
    for name, (learn, separate) in programs.items():
        learned = [learn(speech) for speech in speeches]
        for threads in (1, 2):
            with threadpool_limits(threads):
                learning = measure_best_time(partial(learn, speeches[0]))
                short, long = (
                    8 * n / measure_best_time(partial(separate, np.tile(mixture, n), learned))
                    for n in (1, 8)
                )
            print_row(name, threads, f"{learning:.2f}", f"{short:.0f}", f"{long:.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[f"measure_{sys.argv[1]}"](sys.argv[2] if sys.argv[2:] else "test")
