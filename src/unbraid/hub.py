"""Model downloads from the Hugging Face hub. A cached model is used without a network request."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import UnbraidError


@dataclass(frozen=True)
class HubFile:
    """One file of a hub repository, pinned to a commit."""

    repository: str
    filename: str
    revision: str
    """The full commit hash."""
    size_mb: int

    def find_cached_path(self) -> Path | None:
        """Return the file's path in the local cache, or None if it has not been downloaded."""
        # The cache's documented layout; `try_to_load_from_cache` would import the HTTP client.
        from huggingface_hub.constants import HF_HUB_CACHE

        directory = Path(HF_HUB_CACHE, f"models--{self.repository.replace('/', '--')}")
        path = directory / "snapshots" / self.revision / self.filename
        return path if path.is_file() else None

    def fetch_path(self, *, remedy: str) -> Path:
        """Return the file's path in the local cache, downloading it first if it is absent.

        `remedy` ends the error message of a failed download: "check the connection, or `remedy`."
        """
        if path := self.find_cached_path():
            return path
        from huggingface_hub import hf_hub_download

        with _report_download(f"{self.repository} ({self.size_mb} MB)", remedy):
            return Path(hf_hub_download(self.repository, self.filename, revision=self.revision))


def fetch_snapshot(
    repository: str, patterns: Sequence[str], *, remedy: str, required: Sequence[str] = ()
) -> Path:
    """Return a directory with the files of `repository` that match the glob `patterns`.

    This is for repositories that the user names, whose commit is unknown: the first call downloads
    the main branch, and later calls return that copy. `remedy` is as in `HubFile.fetch_path`.
    A copy without a match for each glob in `required` is one that another program fetched in part.
    """
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):  # not cached, or cached only in part
        directory = Path(
            snapshot_download(repository, allow_patterns=list(patterns), local_files_only=True)
        )
        if all(any(directory.glob(pattern)) for pattern in required):
            return directory
    with _report_download(repository, remedy):
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))


@contextmanager
def _report_download(description: str, remedy: str) -> Iterator[None]:
    """Announce a download on standard error, and convert its failure to an `UnbraidError`."""
    print(f"Downloading {description} from the Hugging Face hub, once.", file=sys.stderr)
    logger = logging.getLogger("huggingface_hub")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)  # each retry would log a warning
    try:
        yield
    except Exception as error:  # the HTTP and Xet clients' exceptions share no narrower base class
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise UnbraidError(
            f"{description} could not be downloaded from the Hugging Face hub ({reason}); "
            f"check the connection, or {remedy}."
        ) from error
    finally:
        logger.setLevel(previous_level)
