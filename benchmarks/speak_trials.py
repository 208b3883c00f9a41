"""The sentences, prompts and metrics that the benchmarks of `speak` share."""

import sys
from contextlib import redirect_stdout
from functools import cache
from itertools import groupby
from types import ModuleType
from typing import NamedTuple

import codec_metrics
import numpy as np
import torch
from common import DATA_DIRECTORY, SAMPLE_RATE

from unbraid import audio
from unbraid.corpus import Utterance, read_corpus

WHISPER = "openai/whisper-small"
MAX_TARGET_S = 12
MAX_PASSAGE_S = 29  # Whisper takes 30 s


class Trial(NamedTuple):
    prompt: Utterance
    target: Utterance
    references: tuple[Utterance, ...]
    """The speaker's utterances that are neither the prompt nor a target."""


def get_duration_s(utterance):
    return utterance.open().expected_sample_count / SAMPLE_RATE


@cache
def load_trials(split, sentence_count, shortest=False):
    """Return up to `sentence_count` trials for each speaker: the first, or the shortest."""
    training_texts = {u.text for u in read_corpus(DATA_DIRECTORY / "librispeech/train")}
    corpus, trials = read_corpus(DATA_DIRECTORY / "librispeech" / split), []
    for _, group in groupby(corpus, lambda utterance: utterance.speaker):
        durations_s = {utterance: get_duration_s(utterance) for utterance in group}
        prompt = min(durations_s, key=lambda u: abs(durations_s[u] - 5))
        assert 3 <= durations_s[prompt] <= 8
        others = [u for u in durations_s if u != prompt]
        candidates = sorted(others, key=durations_s.get) if shortest else others
        targets = [u for u in candidates if durations_s[u] <= MAX_TARGET_S]
        targets = targets[: min(sentence_count, len(others) - 2)]
        references = tuple(u for u in others if u not in targets)
        trials += [Trial(prompt, u, references) for u in targets if u.text not in training_texts]
    return trials


@cache
def embed_utterances(utterances):
    return codec_metrics.embed_speaker(audio.join(u.open().read()[0] for u in utterances))


def compute_similarities(clips, trials):
    """Return each clip's cosine to its trial's speaker, and whether that speaker is the nearest."""
    embeddings = np.array([codec_metrics.embed_speaker(clip) for clip in clips])
    cosines = embeddings @ np.array([embed_utterances(trial.references) for trial in trials]).T
    return cosines.diagonal(), np.isclose(cosines.diagonal(), cosines.max(1))


@cache
def _load_mos_model():
    sys.modules["torchaudio"] = ModuleType("torchaudio")  # only distillmos's command line uses it
    from distillmos import ConvTransformerSQAModel

    del sys.modules["torchaudio"]
    with redirect_stdout(sys.stderr):
        return ConvTransformerSQAModel().eval()


@torch.inference_mode()
def predict_mos(clips):
    return np.array([_load_mos_model()(torch.tensor(clip)[None]).item() for clip in clips])


def format_mos_and_cosine(clips, trials):
    """Return the mean predicted MOS with its standard error, and the mean cosine, as text."""
    mos, (cosines, _) = predict_mos(clips), compute_similarities(clips, trials)
    return f"{mos.mean():.2f} ± {mos.std(ddof=1) / len(mos) ** 0.5:.2f}", f"{cosines.mean():.3f}"


def iter_passages(clips, trials):
    """Yield the audio and text of consecutive trials, concatenated up to MAX_PASSAGE_S."""
    passage, text = np.zeros(0, np.float32), ""
    for clip, trial in zip(clips, trials, strict=True):
        if len(passage) + len(clip) > MAX_PASSAGE_S * SAMPLE_RATE:
            yield passage, text
            passage, text = passage[:0], ""
        passage, text = np.concatenate([passage, clip]), f"{text} {trial.target.text}"
    yield passage, text


@torch.inference_mode()
def compute_word_error_rate(clips, trials):
    import jiwer
    import transformers

    transformers.logging.set_verbosity_error()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    passages, texts = zip(*iter_passages(clips, trials), strict=True)
    features = processor(list(passages), sampling_rate=SAMPLE_RATE, return_tensors="pt")
    ids = model.generate(features.input_features, language="en", max_new_tokens=160)
    hypotheses = processor.batch_decode(ids, skip_special_tokens=True)
    return jiwer.wer(*([*map(processor.tokenizer.normalize, part)] for part in (texts, hypotheses)))
