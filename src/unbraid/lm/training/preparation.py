"""Tokenization and alignment of a corpus, with each result cached on disk."""

import hashlib
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ... import progress, storage
from ...audio import Recording
from ...codec.api import Codec
from ...codec.tokens import Tokens, is_token_file
from ...corpus.utterance import Entry, Utterance, iter_valid_utterances
from ...errors import UnbraidError
from ...training import DistributedContext, compute_digest
from ..acoustics import compute_cepstra
from ..aligner import Aligner, validate_clip_length
from ..clips import NO_DURATIONS, Clip, encode_speech, normalize_speech, select_loudest_channel
from ..text_normalization import phonemize_text

MAX_UTTERANCE_S = 40
MAX_ALIGNER_CLIP_COUNT = 240


class Source(NamedTuple):
    utterance: Utterance
    phonemes: np.ndarray
    speed: float
    key: str
    """A hash of the audio only, so that the cache stays valid if paths or transcripts change."""

    @property
    def signature(self) -> str:
        return compute_digest([self.key, self.phonemes.tobytes()])


def find_sources(corpus: Iterable[Entry], speeds: Sequence[float]) -> list[Source]:
    """Return a source for each entry of `corpus`. Unusable entries get a warning."""

    @cache
    def hash_file(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def build_source(entry: Utterance) -> Source:
        if not entry.text:
            raise UnbraidError(f"{entry.id} has no transcript; add one.")
        try:
            if not is_token_file(entry.path):
                entry.open()
            digest = hash_file(entry.path)
            phonemes = phonemize_text(entry.text)
        except (UnbraidError, OSError) as error:
            raise UnbraidError(f"{entry.id}: {error}") from error
        speed = speeds[zlib.crc32(entry.id.encode(errors="surrogatepass")) % len(speeds)]
        if is_token_file(entry.path):  # its codes are used as they are
            speed = 1.0
        audio_identity = digest, entry.start_s, entry.end_s, entry.channels, speed
        return Source(entry, phonemes, speed, compute_digest(audio_identity))

    entries = list(iter_valid_utterances(corpus))
    if not any(entry.text for entry in entries):
        raise UnbraidError(
            "The corpus has no transcripts; give a LibriSpeech or LJ Speech directory, or a "
            "manifest with a text column."
        )
    return _map_skipping_errors(build_source, entries, "Reading the corpus")


class CorpusPreparer:
    """Converts sources to clips, through a cache in `cache_directory`."""

    def __init__(
        self, codec: Codec, level_count: int, cache_directory: Path, distributed: DistributedContext
    ) -> None:
        self._codec, self._level_count = codec, level_count
        self._cache_directory, self._distributed = cache_directory, distributed

    def tokenise_sources(self, sources: Sequence[Source]) -> list[Source]:
        """Fill the cache, and return the sources that are in it."""

        def tokenise_source(source: Source) -> Source:
            validate_clip_length(
                len(self._load_features(source)["hertz"]), source.phonemes, source.utterance.id
            )
            return source

        return self._map_across_processes(tokenise_source, sources, "Tokenising")

    def fit_aligner(self, sources: Sequence[Source]) -> Aligner:
        """Return an aligner fitted on a sample of the tokenised `sources`."""
        sample = sorted(sources, key=lambda source: source.key)[:MAX_ALIGNER_CLIP_COUNT]

        def fit_arrays() -> storage.Arrays:
            clips = [(self._load_features(source)["cepstra"], source.phonemes) for source in sample]
            return Aligner.fit(clips)._asdict()

        name = compute_digest(source.signature for source in sample)
        arrays = (
            self._load_or_compute("aligners", name, fit_arrays)
            if self._distributed.is_main_process
            else {}
        )
        return Aligner.from_arrays(self._distributed.broadcast_object(arrays))

    def build_clips(self, sources: Sequence[Source], aligner: Aligner | None) -> list[Clip]:
        aligner_digest = aligner and compute_digest([aligner.means.tobytes()])

        def build_clip(source: Source) -> Clip:
            features = self._load_features(source)
            if aligner is None:
                return Clip(features["codes"], features["hertz"], source.phonemes, NO_DURATIONS)

            def align_source() -> storage.Arrays:
                alignment = aligner.align_and_validate(
                    features["cepstra"], source.phonemes, source.utterance.id
                )
                return dict(zip(("phonemes", "durations"), alignment, strict=True))

            alignment = self._load_or_compute(
                "alignments", compute_digest([source.signature, aligner_digest]), align_source
            )
            return Clip(features["codes"], features["hertz"], **alignment)

        return self._map_across_processes(build_clip, sources, "Aligning")

    def _load_features(self, source: Source) -> storage.Arrays:
        kind = f"tokens-{self._codec.model.fingerprint}-{self._level_count}"
        return self._load_or_compute(kind, source.key, lambda: self._compute_features(source))

    def _compute_features(self, source: Source) -> storage.Arrays:
        name, (recording, codes) = source.utterance.id, self._open_utterance(source.utterance)
        audio = recording.select_spans([(0, MAX_UTTERANCE_S + 1)], name).read()
        if audio.shape[1] > MAX_UTTERANCE_S * recording.rate:
            raise UnbraidError(f"{name} is over {MAX_UTTERANCE_S} s long; split it into sentences.")
        sample_rate = round(recording.rate * source.speed)
        speech, f0_hz = normalize_speech(select_loudest_channel(audio), sample_rate, name)
        if codes is None:
            codes = encode_speech(self._codec, speech, sample_rate, self._level_count)
        return {
            "codes": codes.astype(np.int16),
            "hertz": f0_hz.astype(np.float16),
            "cepstra": compute_cepstra(speech, sample_rate).astype(np.float16),
        }

    def _open_utterance(self, utterance: Utterance) -> tuple[Recording, np.ndarray | None]:
        """Return the audio of `utterance`, and its codes if a token file has enough levels."""
        if not is_token_file(utterance.path):
            return utterance.open(), None
        tokens = Tokens.load(utterance.path, self._codec.model)
        recording = utterance.open(lambda path: self._codec.open_recording(tokens, str(path)))
        frame_count = int(tokens.duration_s * self._codec.frame_rate)  # without a partial frame
        codes = tokens.channel_codes[:, : self._level_count, :frame_count]
        is_complete = codes.shape[:2] == (1, self._level_count) and codes.all()
        return recording, codes if is_complete and not utterance.is_segment else None

    def _load_or_compute(
        self, kind: str, name: str, compute: Callable[[], storage.Arrays]
    ) -> storage.Arrays:
        path = self._cache_directory / kind / name[:2] / f"{name}.safetensors"
        with suppress(UnbraidError), storage.open_container(path, "tokens") as (_, arrays):
            return arrays
        arrays = compute()
        storage.save_container(path, "tokens", {}, arrays, force=True)
        return arrays

    def _map_across_processes[Result](
        self, function: Callable[[Source], Result], sources: Sequence[Source], label: str
    ) -> list[Result]:
        """Shard `function` over the processes to fill the cache, and return all its results."""
        if self._distributed.world_size > 1:
            for source in sources[self._distributed.rank :: self._distributed.world_size]:
                with suppress(UnbraidError, OSError):
                    function(source)
            self._distributed.wait_for_all_processes()
        return _map_skipping_errors(function, sources, label)


def _map_skipping_errors[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str
) -> list[Result]:
    results = []
    for item in progress.track(items, label, len(items)):
        try:
            results.append(function(item))
        except UnbraidError as error:
            warnings.warn(f"Skipped: {error}", stacklevel=1)
    if not results:
        raise UnbraidError("No utterance of the corpus can be used; see the warnings above.")
    return results
