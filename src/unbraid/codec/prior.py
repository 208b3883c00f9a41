"""Token probabilities in integer arithmetic, so that every machine computes the same values.

The first few levels are predicted from the frame before and the levels above: each of those tokens
adds a row to a small context vector, and a codeword's score is its product with that vector. Deeper
levels are close to unpredictable and have fixed scores.
"""

from collections.abc import Mapping

import numpy as np

STEPS_PER_BIT = 16  # the unit of scores
CONTEXT_SHIFT = 12  # products with the context are in units of 2**-12 steps

_STEPS = np.arange(20 * STEPS_PER_BIT)
# About 2**(20 - steps / 16), by linear interpolation between the powers of two.
_WEIGHTS = (2 * STEPS_PER_BIT - _STEPS % STEPS_PER_BIT) << 15 >> (_STEPS // STEPS_PER_BIT)
_CODER_LOSS_BITS = 0.006  # maximum overhead per symbol of a range coder with 24-bit probabilities


class Prior:
    """Reads the `prior.*` tensors of a model. Codes are (levels, frames) throughout."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        def read_levels(name: str) -> list[np.ndarray]:
            level_count = sum(key.startswith(f"prior.{name}.") for key in tensors)
            return [
                tensors[f"prior.{name}.{level}"].astype(np.int32) for level in range(level_count)
            ]

        self._scores = read_levels("scores")  # (codewords,)
        self._outputs = read_levels("output")  # (codewords, rank)
        self._previous = read_levels("previous")  # (1 + codewords, rank)
        self._current = read_levels("current")  # (1 + codewords, rank)
        self.predicted_level_count = len(self._outputs)

    def get_fixed_weights(self, level: int) -> np.ndarray:
        """Return the relative frequencies (codewords,) of a level that is not predicted."""
        return _compute_weights(self._scores[level])

    def predict_weights(self, level: int, codes: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Return (frames, codewords), given the levels above in `codes` and each frame before."""
        context = sum(rows[code] for rows, code in zip(self._previous, previous, strict=False))
        context += sum(rows[code] for rows, code in zip(self._current, codes[:level], strict=False))
        products = np.einsum("fr,kr->fk", context, self._outputs[level])
        return _compute_weights(self._scores[level] + (products >> CONTEXT_SHIFT))

    def count_bits(self, codes: np.ndarray, last_frame: np.ndarray) -> float:
        """Return an upper bound on the bits of `codes` that follow `last_frame` (levels,)."""
        previous = np.column_stack([last_frame, codes[:, :-1]])
        bit_count = 0.0
        for level, row in enumerate(codes):
            is_used = row > 0
            if level < self.predicted_level_count:
                weights = self.predict_weights(level, codes[:, is_used], previous[:, is_used])
                code_weights = weights[np.arange(len(weights)), row[is_used] - 1]
            else:
                weights = self.get_fixed_weights(level)
                code_weights = weights[row[is_used] - 1]
            bit_count += (np.log2(weights.sum(-1) / code_weights) + _CODER_LOSS_BITS).sum()
        return bit_count


def count_depth_bits(depth_count: int) -> float:
    """Return an upper bound on the bits that select one of `depth_count` depths."""
    return float(np.log2(depth_count)) + _CODER_LOSS_BITS


def _compute_weights(scores: np.ndarray) -> np.ndarray:
    return _WEIGHTS.take(scores.max(-1, keepdims=True) - scores, mode="clip")
