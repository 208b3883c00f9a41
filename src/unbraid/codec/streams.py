"""Streaming encoders and decoders. Whole recordings use the same code, with longer chunks."""

from collections.abc import Sequence

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..audio.recording import MAX_CHANNELS, to_channels_first, to_float32
from ..errors import UnbraidError
from .backbone import Backbone
from .layers import SAMPLE_COUNTS, State
from .loudness import LoudnessNormalization, db_to_amplitude
from .model import Model
from .quantiser import Quantiser
from .tokens import validate_codes


class _Stream:
    def __init__(
        self,
        model: Model,
        backbone: Backbone,
        sample_rate: int,
        channel_count: int,
        *,
        is_encoder: bool,
    ) -> None:
        if not 1 <= channel_count <= MAX_CHANNELS:
            raise UnbraidError(
                f"gains_db must have one entry for each of 1 to {MAX_CHANNELS} channels, "
                f"got {channel_count}."
            )
        self._model, self._backbone = model, backbone
        self.sample_rate, self._channel_count = sample_rate, channel_count
        self._state: State = {}
        self._has_ended = False
        self._lookahead = model.config.lookahead
        self._delay_to_trim = self._lookahead * (1 if is_encoder else backbone.hop)
        sample_rates = (sample_rate, backbone.rate) if is_encoder else (backbone.rate, sample_rate)
        self._resampler = soxr.ResampleStream(*sample_rates, channel_count)

    def _validate_push(self, channel_count: int, last: bool) -> None:
        if self._has_ended:
            raise UnbraidError("This stream has ended (last=True); open a new one.")
        if channel_count != self._channel_count:
            raise UnbraidError(
                f"This stream has {self._channel_count} channel(s), but the chunk has "
                f"{channel_count}; open it with one entry of gains_db for each channel."
            )
        self._has_ended = last

    def _trim_delay(self, output: Tensor) -> Tensor:
        """Remove the start of `output` that corresponds to the backbone's lookahead delay."""
        trimmed_count = min(self._delay_to_trim, output.shape[1])
        self._delay_to_trim -= trimmed_count
        return output[:, trimmed_count:]

    def _resample(self, audio: np.ndarray) -> np.ndarray:
        if self.sample_rate == self._backbone.rate:
            return audio
        return self._resampler.resample_chunk(np.ascontiguousarray(audio.T), self._has_ended).T


class LatentStream(_Stream):
    """Converts blocks of any length to the backbone's latent frames."""

    def __init__(
        self, model: Model, backbone: Backbone, normalization: LoudnessNormalization
    ) -> None:
        channel_count = len(normalization.curve.gains_db)
        super().__init__(model, backbone, normalization.sample_rate, channel_count, is_encoder=True)
        self.normalization = normalization
        self.sample_count = self.frame_count = 0
        self._buffer = np.zeros((channel_count, 0), np.float32)

    def frame_block(self, block: np.ndarray, last: bool) -> Tensor:
        """Return the audio (channels, frames * hop) that `block` completes, for the backbone."""
        self._validate_push(len(block), last)
        hop = self._backbone.hop
        block = self.normalization.apply(block, self.sample_count)
        self.sample_count += block.shape[1]
        audio = np.concatenate([self._buffer, self._resample(block)], axis=1)
        new_count = audio.shape[1] // hop
        if last:
            total_count = self._model.count_frames(self.sample_count, self.sample_rate)
            new_count = total_count - self.frame_count
            audio = np.pad(audio, ((0, 0), (0, max(0, new_count * hop - audio.shape[1]))))
        self.frame_count += new_count
        self._buffer = audio[:, new_count * hop :].copy()
        return torch.from_numpy(audio[:, : new_count * hop]).to(self._backbone.device)

    def push(self, block: np.ndarray, last: bool) -> Tensor | None:
        """Return the latents (channels, frames, width) that `block` completes, if any."""
        audio = self.frame_block(block, last)
        if last:
            audio = F.pad(audio, (0, self._lookahead * self._backbone.hop))
            self._state |= build_end_state([self])
        if not audio.shape[1]:
            return None
        latents = self._trim_delay(self._backbone.encode(audio, self._state))
        return latents if latents.shape[1] else None

    @property
    def encoded_s(self) -> float:
        """The duration of the audio that the latents returned so far represent."""
        frame_count = self.frame_count - (0 if self._has_ended else self._lookahead)
        return min(self.sample_count / self.sample_rate, frame_count / self._model.frame_rate)


def build_end_state(streams: Sequence[LatentStream]) -> State:
    """Return the state entries with which a backbone encodes the last chunk of `streams`.

    Stock Mimi pads a partial frame in each layer, so it needs the signals' lengths.
    """
    if not streams[0]._model.is_stock:
        return {}
    sample_counts = [
        -(-stream.sample_count * stream._backbone.rate // stream.sample_rate)
        for stream in streams
        for _ in range(stream._channel_count)
    ]
    return {SAMPLE_COUNTS: sample_counts}


class Encoder:
    """A streaming encoder, from `Codec.encoder`."""

    def __init__(self, stream: LatentStream, quantiser: Quantiser, level_count: int) -> None:
        self._stream, self._quantiser, self._level_count = stream, quantiser, level_count

    def push(self, audio: ArrayLike, *, last: bool = False) -> np.ndarray:
        """Return the codes ([channels,] levels, frames) that `audio`, of any length, completes.

        `last` ends the stream, and pads the remaining samples to a whole frame.
        """
        block = to_float32(to_channels_first(audio))
        latents = self._stream.push(block, last)
        if latents is None:
            codes = np.zeros((len(block), self._level_count, 0), np.int32)
        else:
            codes = self._quantiser.quantise(latents, self._level_count)
        return codes if np.ndim(audio) == 2 else codes[0]


class Decoder(_Stream):
    """A streaming decoder, from `Codec.decoder`."""

    def __init__(
        self,
        model: Model,
        backbone: Backbone,
        quantiser: Quantiser,
        sample_rate: int,
        gains_db: Sequence[int],
    ) -> None:
        super().__init__(model, backbone, sample_rate, len(gains_db), is_encoder=False)
        self._quantiser, self._gains = quantiser, db_to_amplitude(gains_db)
        self._pending_frame_mask = np.zeros((len(gains_db), 0), bool)

    def push(self, codes: ArrayLike, *, last: bool = False) -> np.ndarray:
        """Return the audio of `codes` ([channels,] levels, frames); `last` ends the stream."""
        codes = validate_codes(codes, self._model)
        channel_codes = codes if codes.ndim == 3 else codes[None]
        latents = self._quantiser.dequantise(channel_codes)
        audio = self.push_latents(latents, last)
        return audio if codes.ndim == 3 else audio[0]

    def push_latents(self, latents: Tensor, last: bool) -> np.ndarray:
        """Return the audio of `latents` (channels, frames, width); all-zero frames are silent."""
        self._validate_push(len(latents), last)
        frame_mask = np.hstack([self._pending_frame_mask, latents.any(2).cpu().numpy()])
        latents = F.pad(latents, (0, 0, 0, self._lookahead if last else 0))
        audio = np.zeros((len(latents), 0), np.float32)
        if latents.shape[1]:
            audio = self._trim_delay(self._backbone.decode(latents, self._state)).cpu().numpy()
        hop = self._backbone.hop
        frame_mask, self._pending_frame_mask = np.hsplit(frame_mask, [audio.shape[1] // hop])
        return self._resample(audio * frame_mask.repeat(hop, axis=1) / self._gains)
