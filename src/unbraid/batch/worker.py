"""The code that runs in a worker: it processes a group of items into a staging directory."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import parallel
from ..audio import Recording, write_blocks, write_stems
from ..corpus import Utterance
from ..diarization.labels import TURNS_NAME, write_rttm
from ..errors import UnbraidError
from ..files import DISK_FULL_ERRORS
from ..separation.selection import separate_recording
from ..transcription import TRANSCRIPT_NAMES, Recognizer, transcribe_stems, write_transcript
from .item_voices import ItemVoice, add_item_voices, load_shared_options
from .job import Job
from .ledger import TargetDetails
from .outputs import StagedFile
from .utterances import UtteranceWriter
from .worker_warnings import collect_warnings

if TYPE_CHECKING:
    from ..codec import Codec, Model, Tokens

_MAX_BATCHED_S = 4  # shorter recordings are encoded together; longer ones lose more to padding
_MAX_PENDING_CLIP_COUNT = 64
_MAX_IN_MEMORY_S = 60  # shorter ones are decoded only once, although encoding reads them twice
_MIN_DUPLICATE_CORRELATION = 0.999  # lossy coding leaves the channels of dual mono above this
_loading_lock = threading.Lock()


@dataclass(frozen=True)
class Item:
    utterance: Utterance
    name: str
    """The path of its outputs in the output directory, without a suffix."""
    voices: tuple[ItemVoice, ...] = ()


@dataclass
class ItemResult:
    duration_s: float = 0.0
    files: dict[str, StagedFile] = field(default_factory=dict)
    """The outputs, by their paths in the output directory. Their number may depend on the audio."""
    codes: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    """For each token file, the codes (levels, frames) of each distinct channel, by its index."""
    details: TargetDetails | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def process_items(
    job: Job, fingerprint: str, staging_directory: Path, items: Sequence[Item]
) -> list[ItemResult]:
    """Return a result for each of `items`. An error that would affect every item is raised."""
    with _loading_lock:
        models = _load_models(job, fingerprint)
    staging_directory.mkdir(exist_ok=True)
    return _GroupProcessor(models, staging_directory).process_items(items)


class _WorkerModels:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.separation_options = load_shared_options(job)
        self.recognizer = None
        if job.transcribe:
            self.recognizer = Recognizer(job.whisper, job.language, job.device)
        self.utterance_writer = UtteranceWriter(
            job, self.separation_options, job.load_voice_embeddings(), self.recognizer
        )
        if not job.codec:
            return
        from ..codec import Model

        self.encoding_options: dict[str, Any] = {
            "bitrate": job.bitrate,
            "levels": job.levels,
            "normalise": job.normalise,
        }
        self._codecs: dict[str, Codec] = {}
        self.codec = self.load_codec(Model.load(job.model))
        import torch

        with parallel.limit_blas_threads() as thread_count:
            torch.set_num_threads(thread_count)
        if job.codec == "encode":  # invalid settings stop the run, instead of failing each file
            self.codec.encode(np.zeros(16_000), 16_000, **self.encoding_options)

    def load_codec(self, model: Model) -> Codec:
        """Return the codec of `model` with the job's settings, loading it once."""
        from ..codec import Codec

        if model.fingerprint not in self._codecs:
            self._codecs[model.fingerprint] = Codec.load(
                model,
                backbone=self.job.backbone,
                device=self.job.device,
                precision=self.job.precision,
                beam=self.job.beam,
                assignment=self.job.assignment,
            )
        return self._codecs[model.fingerprint]


@lru_cache(maxsize=1)
def _load_models(job: Job, fingerprint: str) -> _WorkerModels:
    """`fingerprint` is part of the cache key, so that a changed model file is loaded again."""
    return _WorkerModels(job)


class _PendingClip(NamedTuple):
    result: ItemResult
    file: str
    audio: np.ndarray
    channel_indices: list[int]


class _GroupProcessor:
    def __init__(self, models: _WorkerModels, staging_directory: Path) -> None:
        self._models, self._job, self._staging_directory = models, models.job, staging_directory
        self._pending_clips: dict[int, list[_PendingClip]] = {}  # by sample rate
        self._transcoded_path: Path | None = None
        self._file_numbers = itertools.count()

    def process_items(self, items: Sequence[Item]) -> list[ItemResult]:
        results = [ItemResult() for _ in items]
        for item, result in zip(items, results, strict=True):
            with _record_problems(result, item.name):
                self._process_item(item, result)
        for sample_rate, clips in self._pending_clips.items():
            self._encode_clips(clips, sample_rate)
        return results

    def _make_staging_path(self, suffix: str) -> Path:
        """Return a new path to write; it is published only if it is added to `result.files`."""
        return self._staging_directory / f"{next(self._file_numbers)}{suffix}"

    def _process_item(self, item: Item, result: ItemResult) -> None:
        job, utterance = self._job, item.utterance
        if job.codec == "decode":
            self._decode_tokens(utterance.path, job.get_target(item.name), result)
            return
        open_whole = partial(Recording.open, track=job.track)
        recording = utterance.open(self._open_seekable if utterance.is_segment else open_whole)
        if job.clean == "prepare":
            self._prepare_recording(recording, item, result)
        elif job.clean:
            self._clean_recording(recording, item, result)
        else:
            self._encode_recording(recording, job.get_target(item.name), result)

    def _decode_tokens(self, token_path: Path, file: str, result: ItemResult) -> None:
        from ..codec import Tokens

        tokens = Tokens.load(token_path, self._models.codec.model if self._job.model else None)
        path = self._make_staging_path(self._job.suffix)
        codec = self._models.load_codec(tokens.model)
        codec.decode_file(tokens, path, sample_format=self._job.sample_format)
        result.duration_s, result.files[file] = tokens.duration_s, StagedFile.from_path(path)

    def _clean_recording(self, recording: Recording, item: Item, result: ItemResult) -> None:
        job, name = self._job, item.name
        options = add_item_voices(self._models.separation_options, item.voices)
        analysis, blocks = separate_recording(recording, options)
        files = [f"{name}/{stem}{job.suffix}" for stem in analysis.stem_names]
        if job.clean == "denoise":
            files, blocks = [job.get_target(name)], (stems[:1] for stems in blocks)
        paths = [self._make_staging_path(".wav" if job.codec else job.suffix) for _ in files]
        blocks = _accumulate_duration(blocks, recording.rate, result)
        write_stems(
            paths,
            blocks,
            recording.rate,
            recording.channels,
            sample_format=None if job.codec else job.sample_format,
            like=recording,
            force=True,
        )
        if recognizer := self._models.recognizer:
            stems = [Recording.open(path) for path in paths]
            cues = transcribe_stems(stems, analysis, recognizer, recording.name, job.segmentation)
            transcripts = {
                f"{name}/{file}": self._make_staging_path("") for file in TRANSCRIPT_NAMES
            }
            write_transcript(list(transcripts.values()), cues)
            result.files |= {file: StagedFile.from_path(p) for file, p in transcripts.items()}
        for file, path in zip(files, paths, strict=True):
            if job.codec:
                self._encode_recording(Recording.open(path), file, result)
                path.unlink()
            else:
                result.files[file] = StagedFile.from_path(path)
        if analysis.turns:
            path = self._make_staging_path(".rttm")
            write_rttm(path, analysis.turns, Path(name).name, force=True)
            result.files[f"{name}/{TURNS_NAME}"] = StagedFile.from_path(path)

    def _prepare_recording(self, recording: Recording, item: Item, result: ItemResult) -> None:
        result.duration_s, utterances, dropped_s = self._models.utterance_writer.prepare_recording(
            recording, item.utterance, item.name, self._make_staging_path
        )
        result.details = TargetDetails([utterance.record for utterance in utterances], dropped_s)
        for path, _, record in utterances:
            result.files[record["path"]] = StagedFile.from_path(path)
            if self._job.codec:
                record["tokens"] = f"{record['id']}.sec"
                self._encode_recording(Recording.open(path), record["tokens"], result)

    def _open_seekable(self, path: Path) -> Recording:
        """Open `path` for seeking. An MP3 or a video is decoded once for all of its segments."""
        copy = self._staging_directory / "transcoded.wav"
        if path != self._transcoded_path:
            recording = Recording.open(path, track=self._job.track)
            if recording.decode_from:
                return recording
            write_blocks(copy, recording.blocks(), recording.rate, recording.channels, force=True)
            self._transcoded_path = path
        return replace(Recording.open(copy), name=str(path))

    def _encode_recording(self, recording: Recording, file: str, result: ItemResult) -> None:
        duration_s = (recording.expected_sample_count or np.inf) / recording.rate
        if duration_s < _MAX_IN_MEMORY_S:
            recording = Recording.from_array(recording.read(), recording.rate, recording.name)
        channel_indices = _find_distinct_channels(recording)
        if duration_s < _MAX_BATCHED_S:
            clip = _PendingClip(result, file, recording.read(), channel_indices)
            (clips := self._pending_clips.setdefault(recording.rate, [])).append(clip)
            if len(clips) == _MAX_PENDING_CLIP_COUNT:
                self._encode_clips(self._pending_clips.pop(recording.rate), recording.rate)
            return
        tokens = self._models.codec.encode_file(recording, **self._models.encoding_options)
        self._save_tokens(tokens, file, channel_indices, result)

    def _encode_clips(self, clips: list[_PendingClip], sample_rate: int) -> None:
        options, arrays = self._models.encoding_options, [clip.audio for clip in clips]
        try:
            batch = self._models.codec.encode_batch(arrays, sample_rate, **options)
        except UnbraidError as error:
            if len(clips) == 1:
                clips[0].result.error = f"{clips[0].file}: {error}"
            else:
                for clip in clips:
                    self._encode_clips([clip], sample_rate)
            return
        for clip, tokens in zip(clips, batch, strict=True):
            with _record_problems(clip.result, clip.file):
                self._save_tokens(tokens, clip.file, clip.channel_indices, clip.result)

    def _save_tokens(
        self, tokens: Tokens, file: str, channel_indices: list[int], result: ItemResult
    ) -> None:
        tokens.save(path := self._make_staging_path(".sec"), force=True)
        result.duration_s = result.duration_s or tokens.duration_s  # unless cleaning has set it
        result.files[file] = StagedFile.from_path(path)
        result.codes[file] = {index: tokens.channel_codes[index] for index in channel_indices}


def _find_distinct_channels(recording: Recording) -> list[int]:
    """Return the indices of the channels that are not a scaled copy of an earlier channel."""
    if recording.channels == 1:
        return [0]
    covariance = np.zeros((recording.channels, recording.channels))
    for block in recording.blocks():
        centered = block - block.mean(axis=1, dtype=float, keepdims=True)
        covariance += centered @ centered.T
    norms = np.sqrt(covariance.diagonal())
    is_copy = abs(covariance) > _MIN_DUPLICATE_CORRELATION * np.outer(norms, norms)
    is_copy |= np.outer(norms == 0, norms == 0)
    return np.flatnonzero(~np.tril(is_copy, -1).any(axis=1)).tolist()


@contextmanager
def _record_problems(result: ItemResult, name: str) -> Iterator[None]:
    """Store the block's warnings and exception in `result`, so that the other items continue."""
    try:
        with collect_warnings(result.warnings):
            yield
    except UnbraidError as error:
        result.error = str(error)
    except OSError as error:
        result.error = format_os_error(error, name)
    except Exception as error:
        result.error = f"{name}: {error!r}"


def format_os_error(error: OSError, name: str) -> str:
    """Return the message for an `error` of the item `name`; re-raise it if the disk is full."""
    if error.errno in DISK_FULL_ERRORS:
        raise error
    return f"{error.filename or name}: {error.strerror}."


def _accumulate_duration(
    blocks: Iterator[np.ndarray], sample_rate: int, result: ItemResult
) -> Iterator[np.ndarray]:
    sample_count = 0
    for block in blocks:
        sample_count += block.shape[-1]
        result.duration_s = sample_count / sample_rate
        yield block
