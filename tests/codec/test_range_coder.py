"""A .sec reader that follows docs/codec-format.md, and uses neither constriction nor `Prior`."""

import math
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

from unbraid.codec import secfile

DATA_DIRECTORY = Path(__file__).with_name("data")


class RangeDecoder:
    def __init__(self, payload):
        self.words = iter(np.frombuffer(payload, "<u4").tolist())
        self.range, self.offset = 2**64 - 1, self.read_word() << 32 | self.read_word()

    def read_word(self):
        return next(self.words, 0)

    def decode_symbol(self, weights):
        scale = (2**24 - len(weights)) / sum(weights)
        sums = accumulate(weights[:-1], initial=0)
        bounds = [math.floor(total * scale) + k for k, total in enumerate(sums)] + [2**24]
        step = self.range >> 24
        symbol = bisect_right(bounds, self.offset // step) - 1
        self.offset -= step * bounds[symbol]
        self.range = step * (bounds[symbol + 1] - bounds[symbol])
        if self.range < 2**32:
            self.range, self.offset = self.range << 32, self.offset << 32 | self.read_word()
        return symbol


def compute_weights(prior, level, codes, previous_codes):
    scores = prior[f"scores.{level}"]
    if level < 4:
        context = sum(prior[f"previous.{j}"][previous_codes[j]] for j in range(4))
        context = context + sum(prior[f"current.{j}"][codes[j]] for j in range(level))
        scores = scores + (prior[f"output.{level}"] @ context >> 12)
    steps = np.minimum(scores.max() - scores, 319)
    return ((32 - steps % 16) << 15 >> steps // 16).tolist()


@pytest.mark.parametrize("name", ["version1.sec", "version2.sec"])
def test_documented_arithmetic_decodes_stored_file(model, name):
    header, payload = secfile.parse_file((DATA_DIRECTORY / name).read_bytes(), name)
    expected = np.load(DATA_DIRECTORY / "version1.npy").T
    prior = {k[6:]: v.astype(int) for k, v in model.tensors.items() if k.startswith("prior.")}
    decoder, depth_count = (
        RangeDecoder(payload),
        header.max_level_count - header.min_level_count + 1,
    )
    depths = [header.min_level_count + decoder.decode_symbol([1] * depth_count) for _ in expected]
    order = [(frame, level) for frame in range(len(depths)) for level in range(4)]
    order += [(frame, level) for level in range(4, max(depths)) for frame in range(len(depths))]
    codes = np.zeros((1 + len(expected), header.max_level_count), int)  # row 0 precedes the file
    for frame, level in order:
        if level < depths[frame]:
            weights = compute_weights(prior, level, codes[frame + 1], codes[frame])
            codes[frame + 1, level] = 1 + decoder.decode_symbol(weights)
    np.testing.assert_array_equal(codes[1:], expected)
