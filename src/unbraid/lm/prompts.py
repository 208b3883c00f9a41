"""Construction of a prompt from a recording and its optional transcript."""

import warnings
from collections.abc import Callable

import numpy as np

from ..audio import Recording
from ..codec.api import Codec
from ..errors import UnbraidError
from .acoustics import FEATURE_FRAME_RATE, compute_cepstra
from .aligner import Aligner
from .clips import (
    NO_DURATIONS,
    NO_PHONEMES,
    Clip,
    encode_speech,
    normalize_speech,
    select_loudest_channel,
)

MAX_PROMPT_INPUT_S = 120
PROMPT_DURATION_S = 10
MAX_UNALIGNED_PROMPT_S = 20


def build_prompt(
    recording: Recording,
    phonemes: np.ndarray | None,
    codec: Codec,
    level_count: int,
    aligner: Aligner | None,
    enhance_speech: Callable[[np.ndarray, int], tuple[np.ndarray, int]] | None,
) -> Clip:
    """Return the prompt for `recording`: the most voiced segment of its first two minutes.

    `phonemes` are those of its transcript. `enhance_speech` maps mono audio and its sample rate
    to another such pair.
    """
    sample_rate, name = recording.rate, recording.name
    speech = select_loudest_channel(recording.select_spans([(0, MAX_PROMPT_INPUT_S)], name).read())
    if enhance_speech:
        speech, sample_rate = enhance_speech(speech, sample_rate)
    speech, f0_hz = normalize_speech(speech, sample_rate, name)
    if aligner is None:
        if phonemes is None or len(speech) > MAX_UNALIGNED_PROMPT_S * sample_rate:
            raise UnbraidError(
                f"This model has no aligner, so it needs a prompt of at most "
                f"{MAX_UNALIGNED_PROMPT_S} s and its words; pass the words as `text`."
            )
        codes = encode_speech(codec, speech, sample_rate, level_count)
        return Clip(codes, f0_hz, phonemes, NO_DURATIONS)

    length = min(len(f0_hz), PROMPT_DURATION_S * FEATURE_FRAME_RATE)
    start = int(np.convolve(f0_hz > 0, np.ones(length), "valid").argmax())
    end, alignment = start + length, (NO_PHONEMES, NO_DURATIONS)
    if phonemes is not None:
        try:
            cepstra = compute_cepstra(speech, sample_rate)
            phonemes, durations = aligner.align_and_validate(cepstra, phonemes, name)
        except UnbraidError as error:
            warnings.warn(f"{error} The transcript is not used.", stacklevel=1)
        else:
            durations = np.diff(durations.cumsum().clip(start, end), prepend=start)
            alignment = phonemes[durations > 0], durations[durations > 0]
    segment = speech[
        start * sample_rate // FEATURE_FRAME_RATE : end * sample_rate // FEATURE_FRAME_RATE
    ]
    return Clip(
        encode_speech(codec, segment, sample_rate, level_count), f0_hz[start:end], *alignment
    )
