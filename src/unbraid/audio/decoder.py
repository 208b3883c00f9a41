"""Decoding a track with FFmpeg, so that every sample keeps its position on the timeline.

Missing or undecodable audio becomes silence of the same duration, with a warning.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import itemgetter

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from .blocks import BLOCK_SAMPLES, iter_chunks
from .containers import FilePart
from .demuxer import has_discontinuities, iter_packets, open_part
from .resampler import resample_blocks
from .source import MediaSource

_PREROLL_S = 0.5  # after a seek, for the decoder and the resampler to converge
_JITTER_S = 0.05  # timestamps may lead the samples by this much before silence is inserted
_TIMESTAMP_RESOLUTION_S = 0.002
_MAX_OVERLAP_S = 0.5  # a timestamp that is further behind starts a new timeline
_MAX_UNDECLARED_GAP_S = 3600
_LOSSY_DURATION_TOLERANCE_S = 0.2

type _Segment = tuple[int, np.ndarray]
"""A sample rate, and float32 (channels, samples) at that rate."""


def decode_blocks(source: MediaSource, start: int = 0) -> Iterator[np.ndarray]:
    """Yield float32 (channels, samples) blocks of `source`, from the sample index `start` on."""
    # A whole second is a sample boundary both before and after resampling.
    seek_s = max(int(start / source.sample_rate - _PREROLL_S), 0) if source.is_seekable else 0
    runs = itertools.groupby(_iter_segments(source, seek_s), itemgetter(0))
    blocks = itertools.chain.from_iterable(
        resample_blocks(
            iter_chunks(map(itemgetter(1), run), BLOCK_SAMPLES), rate, source.sample_rate
        )
        for rate, run in runs
    )
    return iter_chunks(_drop_samples(blocks, start - seek_s * source.sample_rate), BLOCK_SAMPLES)


def _drop_samples(blocks: Iterable[np.ndarray], sample_count: int) -> Iterator[np.ndarray]:
    for block in blocks:
        yield block[:, sample_count:]
        sample_count = max(sample_count - block.shape[1], 0)


def _iter_segments(source: MediaSource, seek_s: int) -> Iterator[_Segment]:
    elapsed_s = 0.0
    for index, part in enumerate(source.parts):
        try:
            with open_part(source.path, source.parts, index) as container:
                decoder = _PartDecoder(source, part, container, elapsed_s)
                yield from decoder.iter_segments(seek_s)
                elapsed_s = decoder.position_s
        except (av.FFmpegError, IndexError):  # IndexError: the part lacks the track
            source.warn(f"is damaged at {elapsed_s:.1f} s; a part of it was skipped.")


class _PartDecoder:
    """One pass over one part of a file."""

    def __init__(
        self, source: MediaSource, part: FilePart, container: InputContainer, elapsed_s: float
    ) -> None:
        self.position_s = elapsed_s
        """The time, in the whole recording, of the next output sample."""
        self._source, self._part, self._container = source, part, container
        self._stream = container.streams.audio[source.track.number - 1]
        self._tick_s = float(self._stream.time_base)
        self._offset_s = None if source.origin_s is None else elapsed_s - source.origin_s
        """Converts a timestamp to a position. If None, the first frame defines it."""
        self._is_damaged = False
        """Whether data has been lost since the last decoded frame."""
        self._last_packet_end_s = 0.0
        self._mixers: dict[tuple[str, str, int], av.AudioResampler] = {}

        # FFmpeg trims the wrong number of samples from Ogg Vorbis that fits in one page.
        codec_name = self._stream.cctx.codec.name
        self._trims_manually = source.format_name == "ogg" and codec_name == "vorbis"
        self._end_s = np.inf
        if self._trims_manually:
            self._stream.cctx.options["flags2"] = "+skip_manual"
            if self._stream.duration and self._offset_s is None:
                self._end_s = elapsed_s + self._stream.duration * self._tick_s

    def iter_segments(self, seek_s: int) -> Iterator[_Segment]:
        """Yield the audio from `seek_s` on, including the silence that fills its gaps."""
        if seek_s:
            self._seek(seek_s)
        is_first = True
        # The first Vorbis packet only primes the decoder.
        for frame in itertools.islice(self._iter_frames(), self._trims_manually, None):
            sample_rate = frame.sample_rate
            if seek_s and is_first and frame.pts is not None:
                self.position_s = frame.pts * self._tick_s + (self._offset_s or 0)
                gap_s = max(self.position_s - seek_s, 0)
                self.position_s -= gap_s
            else:
                gap_s = self._measure_gap(frame, is_first)
            is_first = False
            gap = round(gap_s * sample_rate)
            silence = (
                np.zeros((self._source.channel_count, min(BLOCK_SAMPLES, gap - start)), np.float32)
                for start in range(0, gap, BLOCK_SAMPLES)
            )
            for audio in itertools.chain(silence, self._convert_frame(frame)):
                start = max(round((seek_s - self.position_s) * sample_rate), 0)
                end = round(min((self._end_s - self.position_s) * sample_rate, audio.shape[1]))
                self.position_s += max(end, 0) / sample_rate
                yield sample_rate, audio[:, start : max(end, 0)]
        self._warn_if_truncated()

    def _seek(self, seek_s: int) -> None:
        start_time = self._stream.start_time or 0
        self._offset_s = -start_time * self._tick_s
        timestamp = start_time + round(max(seek_s - _PREROLL_S, 0) / self._tick_s)
        with suppress(av.FFmpegError):  # decoding then begins at the start
            self._container.seek(timestamp, stream=self._stream)

    def _iter_frames(self) -> Iterator[av.AudioFrame]:
        # Other streams matter only if they define the declared duration or the timeline.
        # ASF declares the file's duration for each of its streams.
        streams = list(self._container.streams)
        has_own_duration = self._stream.duration is not None and self._source.format_name != "asf"
        if has_own_duration and not has_discontinuities(self._container):
            for stream in streams:
                if stream.index != self._stream.index:
                    stream.discard = Discard.all
        try:
            for packet in iter_packets(self._container, streams):
                if packet.pts is not None:
                    end_s = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                    self._last_packet_end_s = max(self._last_packet_end_s, end_s)
                if packet.stream_index != self._stream.index:
                    continue
                if self._part.data_range and packet.pos is not None:
                    size = self._part.data_range.stop - packet.pos
                    if size <= 0:
                        break
                    packet = av.Packet(bytes(packet)[:size]) if size < packet.size else packet
                yield from self._decode_packet(packet)
                # The last packet of every open-ended WAV file is flagged.
                self._is_damaged |= packet.is_corrupt and self._source.format_name != "wav"
        except av.FFmpegError:
            self._is_damaged = True
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: av.Packet | None) -> list[av.AudioFrame]:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            self._is_damaged = True
            return []

    def _measure_gap(self, frame: av.AudioFrame, is_first: bool) -> float:
        """Return the seconds of silence that belong before `frame`, and warn of any loss."""
        is_damaged, self._is_damaged = self._is_damaged, False
        if is_damaged:
            self._source.warn(f"is damaged at {self.position_s:.1f} s; silence replaces that part.")
        if frame.pts is None:
            return 0
        time_s = frame.pts * self._tick_s
        if self._offset_s is None:
            self._offset_s = self.position_s - time_s
        gap_s = time_s + self._offset_s - self.position_s
        declared_s = (self._container.duration or 0) / av.time_base
        if not -_MAX_OVERLAP_S < gap_s < max(declared_s, _MAX_UNDECLARED_GAP_S * (not declared_s)):
            if gap_s > 0:
                self._source.warn(
                    f"has a timestamp jump at {self.position_s:.1f} s; it is ignored."
                )
            self._offset_s -= gap_s
            return 0
        if gap_s < (_TIMESTAMP_RESOLUTION_S if is_damaged or is_first else _JITTER_S):
            return 0
        if not (is_damaged or is_first):
            self._source.warn(
                f"has no audio for {gap_s:.2f} s at {self.position_s:.1f} s; silence fills the gap."
            )
        return gap_s

    def _convert_frame(self, frame: av.AudioFrame) -> Iterator[np.ndarray]:
        """Yield `frame` as float32 (channels, samples), mixed to the source's channel layout."""
        source, frames = self._source, [frame]
        if frame.layout.nb_channels != source.channel_count:
            key = frame.layout.name, frame.format.name, frame.sample_rate
            if key not in self._mixers:
                self._mixers[key] = av.AudioResampler("flt", f"{source.channel_count}c")
                source.warn(
                    f"changes from {source.channel_count} to {frame.layout.nb_channels} channel(s) "
                    f"at {self.position_s:.1f} s; all of it is mixed to {source.channel_count}."
                )
            frames = self._mixers[key].resample(frame)
        for frame in frames:
            samples = frame.to_ndarray()
            if not frame.format.is_planar:
                samples = samples.reshape(-1, source.channel_count).T
            yield _scale_to_float32(samples)

    def _warn_if_truncated(self) -> None:
        """Warn if the audio ended before the end that the file declares."""
        source, stream, container = self._source, self._stream, self._container
        declared_s = None
        if stream.cctx.codec.name.startswith("pcm_") and source.format_name == "caf":
            declared_s = stream.frames * self._tick_s
        elif container.duration_estimation_method == "stream" and source.format_name != "ogg":
            has_duration = stream.duration is not None
            declared_s = (
                (stream.duration or 0) * self._tick_s
                if has_duration
                else (container.duration or 0) / av.time_base
            )
        is_exact = stream.cctx.codec.lossless and len(container.streams) == 1
        tolerance_s = _TIMESTAMP_RESOLUTION_S if is_exact else _LOSSY_DURATION_TOLERANCE_S
        if declared_s:  # undecodable bytes after the declared end are tags
            is_short = max(self._last_packet_end_s, self.position_s) < declared_s - tolerance_s
        else:
            is_short = self._is_damaged
        if is_short or self._part.is_truncated or source.path.stat().st_size < source.file_size:
            source.warn(f"is truncated at {self.position_s:.1f} s; copy or export it again.")


def _scale_to_float32(samples: np.ndarray) -> np.ndarray:
    """Return the decoded `samples` as float32, with integer full scale at ±1."""
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore"):  # `Recording` rejects the resulting infinities
            return samples.astype(np.float32, copy=False)
    scaled = np.multiply(samples, 2.0 ** (1 - 8 * samples.itemsize), dtype=np.float32, order="C")
    return scaled - 1 if samples.dtype.kind == "u" else scaled
