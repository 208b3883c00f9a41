"""The recordings on which diarization and conversation tracks are measured."""

from functools import cache
from typing import NamedTuple

import numpy as np
from common import DATA_DIRECTORY, SAMPLE_RATE, load_speakers
from scipy.signal import oaconvolve

from unbraid import audio
from unbraid.diarization import read_labels

ENROLLMENT_SAMPLE_COUNT = 30 * SAMPLE_RATE
"""The start of each speaker's speech, which simulated conversations leave for learning voices."""
FRAME_SIZE = 160


class Conversation(NamedTuple):
    name: str
    mixture: np.ndarray
    sample_rate: int
    turns: dict
    """Each speaker's (start, end) spans in seconds."""
    tracks: np.ndarray | None
    """(speakers, samples) in the order of `turns`, where they are known."""


def load_recorded(kind, split):
    """Yield the "calls" or "meetings" of `split`. A call is the sum of its two channels."""
    for path in sorted((DATA_DIRECTORY / "conversations" / kind / split).glob("*.flac")):
        samples, sample_rate = audio.read(path)
        turns = read_labels(path.with_suffix(".rttm"), path.stem)
        is_call = samples.ndim == 2
        mixture, tracks = (samples.sum(axis=0), samples) if is_call else (samples, None)
        yield Conversation(path.stem, mixture, sample_rate, turns, tracks)


def iter_phrases(speech, rng, max_duration_s):
    """Yield phrases of 1 s to `max_duration_s` from looped `speech`, cut at its quietest frames."""
    frames = speech[: len(speech) // FRAME_SIZE * FRAME_SIZE].reshape(-1, FRAME_SIZE)
    powers = np.convolve(frames.var(axis=1), np.hanning(7), "same")
    is_loud = powers > 3e-3 * powers.mean()
    start = rng.integers(len(frames))
    while True:
        start += np.roll(is_loud, -start).argmax()
        candidates = start + rng.integers(100, 100 * max_duration_s - 40) + np.arange(40)
        end = candidates[powers.take(candidates, mode="wrap").argmin()]
        last_loud = start + np.flatnonzero(is_loud.take(range(start, end), mode="wrap"))[-1]
        yield frames.take(range(start, last_loud + 1), axis=0, mode="wrap").ravel()
        start = end % len(frames)


@cache
def simulate_room_response(seed):
    """Return the response at a random position 1 to 2 m away, in a room with RT60 0.4 s."""
    import pyroomacoustics

    rng, size = np.random.default_rng(seed), [6, 5, 2.8]
    absorption, order = pyroomacoustics.inverse_sabine(0.4, size)
    room = pyroomacoustics.ShoeBox(
        size, SAMPLE_RATE, materials=pyroomacoustics.Material(absorption), max_order=order
    )
    angle, distance_m = rng.uniform(0, 2 * np.pi), rng.uniform(1, 2)
    room.add_source([3.1 + distance_m * np.cos(angle), 2.4 + distance_m * np.sin(angle), 1.3])
    room.add_microphone([3.1, 2.4, 0.9])
    room.compute_rir()
    return (room.rir[0][0] / np.linalg.norm(room.rir[0][0])).astype(np.float32)


def simulate_conversation(
    speeches, speaker_count, seed, *, duration_s=120, overlap_probability=0.4, max_phrase_s=6
):
    """Let `speaker_count` of `speeches` take turns within ±3 dB. Odd seeds are in a room."""
    rng = np.random.default_rng([seed, speaker_count])
    names = [str(name) for name in rng.choice(list(speeches), speaker_count, replace=False)]
    phrases = [iter_phrases(speeches[n] / speeches[n].std(), rng, max_phrase_s) for n in names]
    tracks = np.zeros((speaker_count, duration_s * SAMPLE_RATE), np.float32)
    turns = {name: [] for name in names}
    current, previous_end, earliest_start = 0, SAMPLE_RATE // 2, 0
    while True:
        phrase = next(phrases[current])
        is_overlapping = speaker_count > 1 and rng.random() < overlap_probability
        gap_s = -rng.uniform(0.5, 2) if is_overlapping else rng.uniform(0.1, 0.7)
        start = max(previous_end + round(gap_s * SAMPLE_RATE), earliest_start)
        if (end := start + len(phrase)) > tracks.shape[1]:
            break
        tracks[current, start:end] = phrase
        turns[names[current]].append((start / SAMPLE_RATE, end / SAMPLE_RATE))
        earliest_start = max(min(previous_end, end) + SAMPLE_RATE // 5, start + SAMPLE_RATE // 2)
        previous_end = max(previous_end, end)
        current = (current + rng.integers(1, max(speaker_count, 2))) % speaker_count
    if seed % 2:
        for track in tracks:
            track[:] = oaconvolve(track, simulate_room_response(rng.integers(12)))[: len(track)]
    tracks *= 0.04 * 10 ** (rng.uniform(-3, 3, (speaker_count, 1)) / 20)
    return Conversation(f"{speaker_count}-{seed}", tracks.sum(axis=0), SAMPLE_RATE, turns, tracks)


def load_set(name, split, speeches=None):
    """Yield the conversations of the set `name`, one of `SET_NAMES`."""
    if name in ("calls", "meetings"):
        yield from load_recorded(name, split)
        return
    speeches = speeches or {n: s[ENROLLMENT_SAMPLE_COUNT:] for n, s in load_speakers(split).items()}
    if name == "simulated":
        for seed in range(16):
            yield simulate_conversation(speeches, 2 + seed // 4, seed)
    elif name == "turn-taking":
        for seed in range(8):
            yield simulate_conversation(
                speeches, 2 + seed // 2, 2 * seed, overlap_probability=0, max_phrase_s=12
            )
    else:
        for seed, (speaker, speech) in enumerate(speeches.items()):
            yield simulate_conversation({speaker: speech}, 1, seed, duration_s=60)


SET_NAMES = "calls", "meetings", "simulated", "turn-taking", "one speaker"
