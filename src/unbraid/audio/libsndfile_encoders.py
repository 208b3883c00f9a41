"""The two encoders that libsndfile supplies, because those of PyAV's FFmpeg are unusable.

That build has no libvorbis, and its LAME wrapper adds samples below 32 kHz and can fail to flush.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import soundfile

# For each Vorbis channel, its index in WAV order (Vorbis I specification, section 4.3.9).
_VORBIS_CHANNEL_INDICES = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}
_TAG_ATTRIBUTES = {
    **{name: name for name in ("title", "artist", "album", "date", "genre", "comment")},
    **{"copyright": "copyright", "license": "license", "track": "tracknumber"},
}


@contextmanager
def open_vorbis_encoder(
    file: IO[bytes], sample_rate: int, channel_count: int, tags: Mapping[str, str]
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends (channels, samples), in WAV channel order, to `file`."""
    indices = _VORBIS_CHANNEL_INDICES.get(channel_count, list(range(channel_count)))
    with _open_sound_file(file, sample_rate, channel_count, "OGG") as sound:
        for key, value in tags.items():
            if key.lower() in _TAG_ATTRIBUTES and value:
                setattr(sound, _TAG_ATTRIBUTES[key.lower()], value)
        yield lambda block: sound.write(block[indices].T)


@contextmanager
def open_mp3_encoder(
    file: IO[bytes], sample_rate: int, channel_count: int
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends (channels, samples) to `file`."""
    with _open_sound_file(file, sample_rate, channel_count, "MP3") as sound:
        yield lambda block: sound.write(block.T)


@contextmanager
def _open_sound_file(
    file: IO[bytes], sample_rate: int, channel_count: int, container: str
) -> Iterator[soundfile.SoundFile]:
    import soundfile

    try:
        with soundfile.SoundFile(
            file.fileno(), "w", sample_rate, channel_count, format=container, closefd=False
        ) as sound:
            yield sound
    except soundfile.LibsndfileError:
        _check_writable(file)
        raise
    _check_writable(file)


def _check_writable(file: IO[bytes]) -> None:
    """Raise the system's error if `file` cannot grow.

    libsndfile does not say why a write failed, and ignores a failure while it closes the file.
    """
    size = os.lseek(file.fileno(), 0, os.SEEK_END)
    os.write(file.fileno(), b"\0")
    os.ftruncate(file.fileno(), size)
