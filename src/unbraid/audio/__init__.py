"""Reading, writing, resampling and transforming audio, all in blocks of (channels, samples)."""

from .blocks import collect_blocks, iter_chunks, iter_chunks_with_context, iter_excerpts, join
from .discovery import find_audio
from .formats import check_format
from .live import LiveFilter, compute_latency_hop
from .mel import build_mel_filterbank
from .recording import Recording, read
from .resampler import resample, resample_blocks
from .stft import Stft, StreamingIstft, StreamingStft, find_fast_fft_length
from .writer import write, write_blocks, write_stems

__all__ = [
    "LiveFilter",
    "Recording",
    "Stft",
    "StreamingIstft",
    "StreamingStft",
    "build_mel_filterbank",
    "check_format",
    "collect_blocks",
    "compute_latency_hop",
    "find_audio",
    "find_fast_fft_length",
    "iter_chunks",
    "iter_chunks_with_context",
    "iter_excerpts",
    "join",
    "read",
    "resample",
    "resample_blocks",
    "write",
    "write_blocks",
    "write_stems",
]
