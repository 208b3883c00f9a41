"""Where the words of a clean English recording lie, by wav2vec 2.0's CTC output."""

from functools import cache

import numpy as np
from common import SAMPLE_RATE, get_disk_cache

from unbraid.spans import find_runs

MODEL = "facebook/wav2vec2-base-960h"
FRAME_S, CHUNK_S = 0.02, 10


@cache
def load_model():
    import transformers

    transformers.logging.set_verbosity_error()
    vocabulary = transformers.AutoTokenizer.from_pretrained(MODEL).get_vocab()
    return transformers.Wav2Vec2ForCTC.from_pretrained(MODEL), vocabulary


@get_disk_cache().cache
def find_word_spans(samples):
    """Return (words, 2) times in seconds, from each word's first letter to its last."""
    import torch

    model, vocabulary = load_model()
    spans_s = []
    for start in range(0, len(samples), CHUNK_S * SAMPLE_RATE):
        chunk = samples[start : start + CHUNK_S * SAMPLE_RATE]
        with torch.inference_mode():
            tokens = model(torch.from_numpy(chunk / chunk.std())[None]).logits[0].argmax(1).numpy()
        for first, last in find_runs(tokens != vocabulary["|"]):
            letters = first + np.flatnonzero(tokens[first:last] != vocabulary["<pad>"])
            if len(letters):
                spans_s.append(
                    start / SAMPLE_RATE + np.array([letters[0], letters[-1] + 1]) * FRAME_S
                )
    return np.array(spans_s)
