"""The columns of the codec's quality tables, for mono clips at 16 kHz."""

import os
from functools import cache, partial, wraps
from unittest import mock

import numpy as np
import torch
from common import SAMPLE_RATE

from unbraid import metrics
from unbraid.metrics import fidelity

WHISPER = "openai/whisper-base"


def cache_by_content(function):
    """Cache `function` by a clip's samples, since each original is compared with many systems."""
    cached = cache(lambda data: function(np.frombuffer(data, np.float32).copy()))
    return wraps(function)(lambda clip: cached(clip.astype(np.float32).tobytes()))


@cache
def _load_whisper():
    import transformers

    transformers.logging.set_verbosity_error()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    return transformers.WhisperProcessor.from_pretrained(WHISPER), model


@cache
def _load_voice_encoder():
    from resemblyzer import VoiceEncoder

    # The package's own checkpoint predates the format that PyTorch's restricted loader reads.
    with mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        return VoiceEncoder("cpu", verbose=False)


@cache_by_content
@torch.inference_mode()
def transcribe_clip(clip):
    processor, model = _load_whisper()
    features = processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    ids = model.generate(features, language="en", task="transcribe", max_new_tokens=128)
    return processor.tokenizer.normalize(processor.decode(ids[0], skip_special_tokens=True))


@cache_by_content
def embed_speaker(clip):
    from resemblyzer import preprocess_wav

    return _load_voice_encoder().embed_utterance(preprocess_wav(clip))


BASIC_METRICS = {"PESQ": (metrics.pesq, ".2f"), "STOI": (metrics.stoi, ".3f")}
ALL_METRICS = BASIC_METRICS | {
    "ViSQOL": (fidelity.compute_visqol, ".2f"),
    "WER, %": (partial(fidelity.compute_wer, transcribe=transcribe_clip), ".1f"),
    "Speaker": (partial(fidelity.compute_speaker_similarity, embed=embed_speaker), ".3f"),
    "F0 error, cents": (fidelity.compute_f0_error, ".0f"),
    "Mel RMSE, dB": (fidelity.compute_mel_rmse, ".2f"),
}


def format_scores(decoded, originals, columns=BASIC_METRICS):
    """Return the mean over the clips of each metric in `columns`, as text."""
    pairs = list(zip(decoded, originals, strict=True))
    return [
        format(np.mean([measure(*pair, SAMPLE_RATE) for pair in pairs]), spec)
        for measure, spec in columns.values()
    ]
