"""Forced alignment by a hidden Markov model of three Gaussian states per phoneme."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UnbraidError
from .acoustics import CEPSTRUM_COUNT
from .phonemes import PAUSE, PHONEMES, WORD_END

STATES_PER_PHONEME = 3
MIN_PAUSE_FRAMES = 9  # anything shorter is the closure of a stop
PASS_COUNT = 14
MAX_LOG_LIKELIHOOD_GAP = 4.5


class Alignment(NamedTuple):
    phonemes: np.ndarray
    """(phonemes, 3), with pauses where the speaker made them."""
    durations: np.ndarray
    """In feature frames."""
    states: np.ndarray
    """The Gaussian of each feature frame."""
    log_likelihood_gap: float
    """The mean log-likelihood of each frame's best state minus that of the path, in nats."""


class Aligner(NamedTuple):
    means: np.ndarray
    """(Gaussians, features)"""
    whiteners: np.ndarray
    """(Gaussians, features, features): the Cholesky factors of the precisions."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Aligner:
        size = STATES_PER_PHONEME * len(PHONEMES), 3 * CEPSTRUM_COUNT
        return cls(arrays["means"].reshape(size), arrays["whiteners"].reshape(*size, size[1]))

    @classmethod
    def fit(cls, clips: Sequence[tuple[np.ndarray, np.ndarray]]) -> Aligner:
        """Fit to `clips` of (cepstra, phonemes) by Viterbi training, from a flat start."""
        features = np.concatenate([_append_deltas(cepstra) for cepstra, _ in clips])
        aligner = cls._estimate_gaussians(
            features, [_initialize_states(*clip) for clip in clips], correlation=0
        )
        for pass_index in range(PASS_COUNT):
            # Full covariances can overfit a poor initial alignment, so they come last.
            correlation = 0.9 * (pass_index >= PASS_COUNT - 4)
            states = [aligner.align(*clip).states for clip in clips]
            aligner = cls._estimate_gaussians(features, states, correlation)
        return aligner

    @classmethod
    def _estimate_gaussians(
        cls, features: np.ndarray, states: Sequence[np.ndarray], correlation: float
    ) -> Aligner:
        labels, width = np.concatenate(states), features.shape[1]
        prior_frame_count, prior = 10, np.diag(features.var(0) + 1e-6)
        covariance_mask = np.maximum(np.eye(width), correlation)
        means, whiteners = [], []
        for state in range(STATES_PER_PHONEME * len(PHONEMES)):
            state_features = features[labels == state]
            means.append(state_features.sum(0) / max(1, len(state_features)))
            scatter = (state_features - means[-1]).T @ (state_features - means[-1])
            covariance = (covariance_mask * scatter + prior_frame_count * prior) / (
                len(state_features) + prior_frame_count
            )
            whiteners.append(np.linalg.cholesky(np.linalg.inv(covariance)))
        return cls(np.array(means, np.float32), np.array(whiteners, np.float32))

    def align_and_validate(
        self, cepstra: np.ndarray, phonemes: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the aligned phonemes and durations, or raise if audio and text do not match."""
        validate_clip_length(len(cepstra), phonemes, name)
        alignment = self.align(cepstra, phonemes)
        if not alignment.log_likelihood_gap <= MAX_LOG_LIKELIHOOD_GAP:
            raise UnbraidError(f"{name} does not match its transcript; check the words.")
        return alignment.phonemes, alignment.durations

    def align(self, cepstra: np.ndarray, phonemes: np.ndarray) -> Alignment:
        """Return the most probable alignment, with an optional pause after each word."""
        spoken = phonemes[phonemes[:, 0] != PAUSE]
        rows = np.insert(spoken, [0, *np.flatnonzero(spoken[:, 2] & WORD_END) + 1], PAUSE, axis=0)
        is_optional = rows[:, 0] == PAUSE
        is_optional[[0, -1]] = False
        node_counts = np.where(is_optional, MIN_PAUSE_FRAMES, STATES_PER_PHONEME)
        starts, phoneme_indices = (
            node_counts.cumsum() - node_counts,
            np.repeat(np.arange(len(rows)), node_counts),
        )
        state_offsets = (
            (np.arange(len(phoneme_indices)) - starts[phoneme_indices])
            * STATES_PER_PHONEME
            // node_counts[phoneme_indices]
        )
        gaussians = STATES_PER_PHONEME * rows[phoneme_indices, 0].astype(int) + state_offsets
        skips = np.zeros(len(phoneme_indices), int)
        skips[starts[1:][is_optional[:-1]]] = MIN_PAUSE_FRAMES + 1

        scores = self.compute_log_likelihoods(_append_deltas(cepstra))
        path, total = _run_viterbi(scores, gaussians, skips)
        durations = np.bincount(phoneme_indices[path], minlength=len(rows))
        log_likelihood_gap = float(scores.max(1).mean()) - total / len(scores)
        return Alignment(
            rows[durations > 0], durations[durations > 0], gaussians[path], log_likelihood_gap
        )

    def compute_log_likelihoods(self, features: np.ndarray) -> np.ndarray:
        """Return (feature frames, Gaussians), up to a constant."""
        gaussians, width = self.means.shape
        stacked_whiteners = self.whiteners.transpose(1, 0, 2).reshape(width, -1)
        centres = np.einsum("gi,gij->gj", self.means, self.whiteners).reshape(1, -1)
        affine = np.concatenate([stacked_whiteners, -centres])
        inputs = np.pad(features, ((0, 0), (0, 1)), constant_values=1)
        distances = []
        for start in range(0, len(inputs), 64):  # chunks that fit in the CPU cache
            whitened = (inputs[start : start + 64] @ affine).reshape(-1, gaussians, width)
            distances.append(np.einsum("tgi,tgi->tg", whitened, whitened))
        return np.log(np.einsum("gii->gi", self.whiteners)).sum(1) - np.concatenate(distances) / 2


def validate_clip_length(feature_frame_count: int, phonemes: np.ndarray, name: str) -> None:
    if feature_frame_count < STATES_PER_PHONEME * len(phonemes):
        raise UnbraidError(f"{name} is too short for its transcript; check the words.")


def _append_deltas(cepstra: np.ndarray) -> np.ndarray:
    def compute_delta(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, ((2, 2), (0, 0)), mode="edge")
        return (2 * (padded[4:] - padded[:-4]) + padded[3:-1] - padded[1:-3]) / 4

    cepstra = cepstra.astype(np.float32)
    return np.hstack([cepstra, compute_delta(cepstra), compute_delta(compute_delta(cepstra))])


def _initialize_states(cepstra: np.ndarray, phonemes: np.ndarray) -> np.ndarray:
    """Return a flat start: the quietest frames are pauses, and phonemes divide the rest equally."""
    phoneme_indices = phonemes[phonemes[:, 0] != PAUSE, 0].astype(int)
    gaussians = (
        STATES_PER_PHONEME * phoneme_indices[:, None] + np.arange(STATES_PER_PHONEME)
    ).ravel()
    is_speech = cepstra[:, 0] >= np.quantile(cepstra[:, 0], 0.18)
    states = STATES_PER_PHONEME * PAUSE + np.arange(len(cepstra)) % STATES_PER_PHONEME
    states[is_speech] = gaussians[np.arange(is_speech.sum()) * len(gaussians) // is_speech.sum()]
    return states


def _run_viterbi(
    scores: np.ndarray, gaussians: np.ndarray, skips: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the best path through a chain, whose nodes may also be entered from `skips` back.

    Numba would be faster, but takes longer to start than `speak` takes to align a prompt.
    """
    (skip_targets,) = skips.nonzero()
    skip_sources = skip_targets - skips[skip_targets]
    stepped = np.zeros((len(scores), len(gaussians)), bool)
    skipped = np.zeros((len(scores), len(skip_targets)), bool)
    best = np.full(len(gaussians), -np.inf)
    best[0] = scores[0, gaussians[0]]
    for feature_frame in range(1, len(scores)):
        skip_scores = best[skip_sources]
        stepped[feature_frame, 1:] = best[:-1] > best[1:]
        best[1:] = np.maximum(best[:-1], best[1:])
        skipped[feature_frame] = skip_scores > best[skip_targets]
        best[skip_targets] = np.maximum(skip_scores, best[skip_targets])
        best += scores[feature_frame].take(gaussians)
    path, node = np.empty(len(scores), int), len(gaussians) - 1
    for feature_frame in reversed(range(len(scores))):
        path[feature_frame] = node
        was_skipped = skips[node] and skipped[feature_frame, skip_targets.searchsorted(node)]
        node -= int(skips[node] if was_skipped else stepped[feature_frame, node])
    return path, best[-1]
