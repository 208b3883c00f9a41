"""Tokenised utterances as padded batches, each with a part of itself as the prompt."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..clips import Clip
from ..inputs import Batch
from ..network import SpeechNetwork

PROMPT_RANGE_S = 2, 8
MAX_PROMPT_FRACTION = 0.4  # of an utterance


def group_by_length(clips: Sequence[Clip], max_frame_count: int) -> list[list[Clip]]:
    """Group `clips` of similar length, with padded groups of about `max_frame_count` frames."""
    groups: list[list[Clip]] = []
    for clip in sorted(clips, key=lambda clip: clip.codes.shape[2]):
        if not groups or (len(groups[-1]) + 1) * clip.codes.shape[2] > max_frame_count:
            groups.append([])
        groups[-1].append(clip)
    return groups


def build_batch(
    clips: Sequence[Clip], network: SpeechNetwork, rng: np.random.Generator
) -> Batch[Tensor]:
    examples = [_build_example(clip, network, rng) for clip in clips]
    return Batch(*map(_pad_and_stack, zip(*examples, strict=True)))


def _build_example(
    clip: Clip, network: SpeechNetwork, rng: np.random.Generator
) -> Batch[np.ndarray]:
    phase, frame_count = int(rng.integers(len(clip.codes))), clip.codes.shape[2]
    prompt_length = min(
        rng.uniform(*PROMPT_RANGE_S) * network.frame_rate, MAX_PROMPT_FRACTION * frame_count
    )
    example = Batch(
        phonemes=clip.phonemes.astype(int),
        durations=np.ones(len(clip.phonemes), np.float32),
        relative_log_f0=np.zeros(len(clip.phonemes), np.float32),
        codes=clip.codes[phase].T.astype(int),
        timeline=clip.build_timeline(network.frame_rate, phase),
        voiced_fractions=clip.compute_voiced_fractions(network.frame_rate, phase),
        is_prompt=np.arange(frame_count) < round(prompt_length),
    )
    return network.text_conditioning.prepare_example(example, clip, rng)


def _pad_and_stack(rows: Sequence[np.ndarray]) -> Tensor:
    length = (max(map(len, rows)) // 8 + 1) * 8  # each distinct size needs its own kernels
    padded = np.zeros((len(rows), length, *rows[0].shape[1:]), rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(padded)
