"""`Codec`, which combines a backbone and a quantiser to encode and decode audio."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .. import progress
from ..audio import Recording, collect_blocks, iter_chunks, join, resample, write_blocks
from ..audio.formats import SampleFormat
from ..audio.recording import validate_sample_rate
from ..devices import select_device
from ..errors import UnbraidError
from ..files import PathLike
from .backbone import Backbone, PolyphaseEncoder, encode_whole
from .budget import BitAllocator
from .loader import load_backbone
from .loudness import WINDOWS_PER_S, GainCurve, LoudnessNormalization, estimate_normalization
from .model import Model
from .quantiser import Quantiser
from .secfile import pack_gain_changes
from .streams import Decoder, Encoder, LatentStream, build_end_state
from .tokens import Tokens

STREAM_LEVEL_COUNT = 8
BEAM = 8
WINDOW_S = 40  # of one channel: the unit of memory use and of bit allocation
MAX_BATCH_SIZES = {"cpu": 8, "cuda": 64}


class Codec:
    """Encodes speech to tokens, and decodes tokens to speech."""

    def __init__(
        self,
        model: Model,
        backbone: Backbone,
        beam: int | None = None,
        assignment: str | None = None,
    ) -> None:
        if (model.config.rate, model.config.hop) != (backbone.rate, backbone.hop):
            raise UnbraidError(
                f"The model has rate={model.config.rate} and hop={model.config.hop}, but its "
                f"backbone has {backbone.rate} and {backbone.hop}; restore its config.json."
            )
        if beam is None:
            beam = 1 if model.is_stock else BEAM
        self.model, self.backbone = model, backbone
        self.quantiser = Quantiser(model, backbone, beam, assignment or model.config.assignment)
        self.rate, self.frame_rate = backbone.rate, model.frame_rate
        self.vocabulary_sizes = model.vocabulary_sizes

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor's arguments, so that a worker process loads the weights itself."""
        quantiser = self.quantiser
        return type(self), (self.model, self.backbone, quantiser.beam, quantiser.assignment)

    @classmethod
    def load(
        cls,
        model: Model | PathLike | None = None,
        *,
        backbone: PathLike | None = None,
        device: str | torch.device = "cpu",
        precision: str = "auto",
        beam: int | None = None,
        assignment: str | None = None,
    ) -> Codec:
        """Load `model`: the default, a directory, or `owner/name` on the Hugging Face hub.

        "kyutai/mimi" selects stock Mimi, whose defaults give the same codes as transformers.

        Parameters
        ----------
        backbone : path, optional
            A directory with Mimi's checkpoint, to use instead of downloading it.
        precision : "auto", "float32" or "bfloat16"
            Where the processor has bfloat16, "auto" uses it for all but the encoder's transformer.
            For stock Mimi, "auto" is float32.
        beam : int, default 8, or 1 for stock Mimi
            The beam width of the search for codewords; 1 takes the nearest at each level.
        assignment : "beam" or "node-game", optional
            The rule that assigns frames to codewords; by default the one in the model's config.
        """
        model = Model.load(model)
        if model.is_stock and precision == "auto":
            precision = "float32"
        network = load_backbone(model, backbone, select_device(device), precision)
        return cls(model, network, beam, assignment)

    def encode(
        self,
        audio: ArrayLike,
        rate: int,
        *,
        bitrate: float | None = None,
        levels: int | None = None,
        normalise: bool | None = None,
    ) -> Tokens:
        """Return the tokens of `audio`, which is (samples,) or (channels, samples).

        Parameters
        ----------
        bitrate : float, default 1100
            The maximum bit/s of the saved file, over all channels. Frames differ in their number
            of levels. Stock Mimi does not support this, and defaults to `levels=8`.
        levels : int, optional
            Instead of `bitrate`: this many levels in every frame, as language models require.
        normalise : bool, default True, or False for stock Mimi
            Encode each segment at a standard loudness, without DC offset. Decoding restores the
            level.
        """
        recording = Recording.from_array(audio, rate)
        return self._encode_recording(recording, np.ndim(audio) == 1, bitrate, levels, normalise)

    def encode_file(
        self,
        source: Recording | PathLike,
        *,
        bitrate: float | None = None,
        levels: int | None = None,
        normalise: bool | None = None,
    ) -> Tokens:
        """Return the tokens of the file `source`, of any length. The options are `encode`'s."""
        recording = source if isinstance(source, Recording) else Recording.open(source)
        is_mono = recording.channels == 1
        return self._encode_recording(recording, is_mono, bitrate, levels, normalise)

    def encode_batch(
        self,
        clips: Sequence[ArrayLike],
        rate: int,
        *,
        bitrate: float | None = None,
        levels: int | None = None,
        normalise: bool | None = None,
    ) -> list[Tokens]:
        """Return the result of `encode` for each of `clips`, batching those of similar length."""
        recordings = [Recording.from_array(c, rate, f"Clip {i}") for i, c in enumerate(clips)]
        plans = [self._plan_levels(bitrate, levels, recording.channels) for recording in recordings]
        shapes = [(item.channels, (item.expected_sample_count or 0) / rate) for item in recordings]
        results = {}
        for group in self._group_indices(shapes):
            if len(group) == 1:
                (index,) = group
                results[index] = self.encode(
                    clips[index], rate, bitrate=bitrate, levels=levels, normalise=normalise
                )
                continue
            streams = [self._open_latent_stream(recordings[index], normalise) for index in group]
            signals = [
                stream.frame_block(recordings[index].read(), last=True)
                for index, stream in zip(group, streams, strict=True)
            ]
            batch = pad_sequence([row for audio in signals for row in audio], batch_first=True)
            lookahead = self.model.config.lookahead
            batch = encode_whole(self.backbone, batch, lookahead, build_end_state(streams))
            parts = batch.split([len(audio) for audio in signals])
            for index, stream, latents in zip(group, streams, parts, strict=True):
                codes = self._quantise(latents[:, : stream.frame_count], plans[index], stream, True)
                results[index] = self._build_tokens(codes, stream, np.ndim(clips[index]) == 1)
        return [results[index] for index in range(len(clips))]

    def encode_phases(self, audio: np.ndarray, level_count: int) -> np.ndarray:
        """Return codes (phases, levels, frames) of float32 `audio` (samples,) at `self.rate`.

        Phase 0 is `audio` itself, without normalization or a final partial frame. A
        `PolyphaseEncoder` adds delayed copies, which augment training data.
        """
        sample_count = len(audio) // self.backbone.hop * self.backbone.hop
        signal = torch.from_numpy(audio[:sample_count]).to(self.backbone.device)
        if isinstance(self.backbone, PolyphaseEncoder):
            latents = self.backbone.encode_phases(signal)
        else:
            latents = encode_whole(self.backbone, signal[None], self.model.config.lookahead, {})
        return self.quantiser.quantise(latents, level_count)

    def decode(self, tokens: Tokens | ArrayLike) -> np.ndarray:
        """Return audio of the original's shape and rate; bare codes decode at `self.rate`."""
        tokens = self._validate_tokens(tokens)
        audio = collect_blocks(self.decode_blocks(tokens), tokens.samples)
        return audio if tokens.codes.ndim == 3 else audio[0]

    def decode_file(
        self,
        tokens: Tokens,
        path: PathLike,
        *,
        sample_format: SampleFormat | None = None,
        force: bool = False,
    ) -> None:
        """Write the audio of `tokens` to `path` in blocks, with `audio.write`'s `sample_format`."""
        tokens = self._validate_tokens(tokens)
        blocks = self.decode_blocks(tokens)
        blocks = progress.track(blocks, "Decoding", tokens.samples, lambda block: block.shape[1])
        channel_count = len(tokens.gains_db)
        write_blocks(
            path, blocks, tokens.rate, channel_count, sample_format=sample_format, force=force
        )

    def decode_blocks(self, tokens: Tokens) -> Iterator[np.ndarray]:
        """Yield the audio of `tokens` in blocks of (channels, samples)."""
        codes = self._validate_tokens(tokens).channel_codes
        decoder = self.decoder(tokens.rate, gains_db=(0,) * len(codes))
        curve = GainCurve(tokens.gains_db, tokens.gain_changes)
        step = max(1, 512 // len(codes))
        position = 0
        for start in range(0, codes.shape[2], step):
            last = start + step >= codes.shape[2]
            block = decoder.push(codes[..., start : start + step], last=last)
            block = _fit_length(block, tokens.samples - position) if last else block
            yield block / curve.compute_amplitudes(position, block.shape[1], tokens.rate)
            position += block.shape[1]

    def open_recording(self, tokens: Tokens, name: str) -> Recording:
        """Return a `Recording` called `name` that decodes `tokens` each time it is read."""
        decode = partial(self.decode_blocks, tokens)
        return Recording(name, tokens.rate, len(tokens.gains_db), tokens.samples, decode)

    def decode_batch(self, items: Iterable[Tokens | ArrayLike]) -> list[np.ndarray]:
        """Return the result of `decode` for each of `items`, batching those of similar length."""
        batch = [self._validate_tokens(item) for item in items]
        results = {}
        for group in self._group_indices([(len(item.gains_db), item.duration_s) for item in batch]):
            if len(group) == 1:
                results[group[0]] = self.decode(batch[group[0]])
                continue
            latents = [self.quantiser.dequantise(batch[index].channel_codes) for index in group]
            padded = pad_sequence([row for rows in latents for row in rows], batch_first=True)
            decoded = self.decoder(gains_db=(0,) * len(padded)).push_latents(padded, last=True)
            parts = np.split(decoded, np.cumsum([len(rows) for rows in latents])[:-1])
            for index, part in zip(group, parts, strict=True):
                tokens = batch[index]
                audio = part[:, : tokens.codes.shape[-1] * self.backbone.hop]
                audio = _fit_length(resample(audio, self.rate, tokens.rate), tokens.samples)
                curve = GainCurve(tokens.gains_db, tokens.gain_changes)
                audio = audio / curve.compute_amplitudes(0, tokens.samples, tokens.rate)
                results[index] = audio if tokens.codes.ndim == 3 else audio[0]
        return [results[index] for index in range(len(batch))]

    def encoder(
        self,
        rate: int | None = None,
        *,
        levels: int = STREAM_LEVEL_COUNT,
        gains_db: Sequence[int] = (0,),
    ) -> Encoder:
        """Return a streaming encoder at `rate` (default `self.rate`), with a gain per channel."""
        sample_rate = self.rate if rate is None else validate_sample_rate(rate)
        normalization = LoudnessNormalization(GainCurve(tuple(gains_db)), sample_rate)
        stream = LatentStream(self.model, self.backbone, normalization)
        return Encoder(stream, self.quantiser, self._validate_levels(levels))

    def decoder(self, rate: int | None = None, *, gains_db: Sequence[int] = (0,)) -> Decoder:
        """Return the streaming decoder for an `encoder` with the same arguments."""
        sample_rate = self.rate if rate is None else validate_sample_rate(rate)
        return Decoder(self.model, self.backbone, self.quantiser, sample_rate, gains_db)

    def _encode_recording(
        self,
        recording: Recording,
        is_mono: bool,
        bitrate: float | None,
        levels: int | None,
        normalise: bool | None,
    ) -> Tokens:
        plan = self._plan_levels(bitrate, levels, recording.channels)
        stream = self._open_latent_stream(recording, normalise)
        window_length = max(1, WINDOW_S // recording.channels) * recording.rate
        windows = iter_chunks(recording.blocks("Encoding"), window_length)
        parts = []
        for block, next_block in pairwise(chain(windows, [None])):
            last = next_block is None
            if (latents := stream.push(np.asarray(block), last)) is not None:
                parts.append(self._quantise(latents, plan, stream, last))
        return self._build_tokens(join(parts), stream, is_mono)

    def _open_latent_stream(self, recording: Recording, normalise: bool | None) -> LatentStream:
        if normalise is None:
            normalise = not self.model.is_stock
        normalization = LoudnessNormalization(GainCurve((0,) * recording.channels), recording.rate)
        if normalise:
            normalization = estimate_normalization(recording.blocks("Measuring"), recording.rate)
        return LatentStream(self.model, self.backbone, normalization)

    def _plan_levels(
        self, bitrate: float | None, levels: int | None, channel_count: int
    ) -> BitAllocator | int:
        """Return the fixed number of levels, or the allocator that selects it for each frame."""
        if bitrate is not None and levels is not None:
            raise UnbraidError(
                f"`bitrate={bitrate}` and `levels={levels}` are exclusive; give one."
            )
        if bitrate is not None and self.model.is_stock:
            raise UnbraidError(
                f"`bitrate={bitrate}` requires levels that vary by frame, which {self.model.name} "
                "lacks; set `levels` instead, at 137.5 bit/s each."
            )
        levels = self.model.default_level_count if levels is None else levels
        if levels is None:
            return BitAllocator(self.model, bitrate, channel_count)
        return self._validate_levels(levels)

    def _validate_levels(self, levels: int) -> int:
        if levels not in range(1, self.model.level_count + 1):
            raise UnbraidError(
                f"`levels` must be from 1 to {self.model.level_count}, got {levels}."
            )
        return int(levels)

    def _quantise(
        self, latents: Tensor, plan: BitAllocator | int, stream: LatentStream, last: bool
    ) -> np.ndarray:
        if isinstance(plan, int):
            return self.quantiser.quantise(latents, plan)
        search_result = self.quantiser.search_codes(latents.flatten(0, 1), plan.max_level_count)
        codes_by_depth, errors = (
            part.unflatten(0, latents.shape[:2]).cpu().numpy() for part in search_result
        )
        changes = stream.normalization.curve.changes
        if not last:  # a gain change counts against the window in which it occurs
            changes = tuple(item for item in changes if item[1] < stream.encoded_s * WINDOWS_PER_S)
        side_bits = 8 * len(pack_gain_changes(changes))
        return plan.allocate_bits(codes_by_depth, errors, stream.encoded_s, last, side_bits)

    def _build_tokens(self, codes: np.ndarray, stream: LatentStream, is_mono: bool) -> Tokens:
        curve = stream.normalization.curve
        return Tokens(
            codes[0] if is_mono else codes,
            stream.sample_rate,
            stream.sample_count,
            curve.gains_db,
            self.model,
            curve.changes,
        )

    def _validate_tokens(self, tokens: Tokens | ArrayLike) -> Tokens:
        if not isinstance(tokens, Tokens):
            return Tokens.from_codes(tokens, self.model)
        if tokens.model.fingerprint != self.model.fingerprint:
            raise UnbraidError(
                f"These tokens were made with model {tokens.model.name}, not {self.model.name}; "
                "decode them with Codec.load(tokens.model)."
            )
        return tokens

    def _group_indices(self, shapes: Sequence[tuple[int, float]]) -> list[list[int]]:
        """Group the indices of `shapes` (channels, seconds) into batches with little padding."""
        max_row_count = MAX_BATCH_SIZES[self.backbone.device.type]
        groups: list[list[int]] = []
        row_count = 0
        for index in sorted(range(len(shapes)), key=lambda index: shapes[index][1]):
            channel_count, duration_s = shapes[index]
            row_count += channel_count
            is_small = row_count <= max_row_count and duration_s <= WINDOW_S // channel_count
            if not (groups and is_small and duration_s <= 1.2 * shapes[groups[-1][0]][1] + 0.2):
                groups.append([])
                row_count = channel_count
            groups[-1].append(index)
        return groups


def _fit_length(audio: np.ndarray, sample_count: int) -> np.ndarray:
    """Trim or pad `audio` to `sample_count`, which the resampler can miss by one."""
    missing_count = max(0, sample_count - audio.shape[-1])
    return np.pad(audio[..., :sample_count], [(0, 0)] * (audio.ndim - 1) + [(0, missing_count)])
