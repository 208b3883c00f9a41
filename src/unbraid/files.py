"""Atomic writes that replace no file without `force`, and reads with a size limit."""

import errno
import os
import secrets
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType

from .errors import UnbraidError

PathLike = str | os.PathLike[str]

TEMPORARY_NAMES = ".unbraid-*.part"
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_outputs(
    outputs: Iterable[PathLike], inputs: Iterable[PathLike] = (), force: bool = False
) -> None:
    """Reject, before any work is done, `outputs` that cannot or must not be written.

    The input "-" stands for the file, if any, that standard input is redirected from.
    """
    input_statuses = [status for path in inputs if (status := _stat_input(path))]
    for output in map(Path, outputs):
        directory = next(parent for parent in output.absolute().parents if parent.exists())
        if not directory.is_dir():
            raise UnbraidError(f"{directory} is a file, not a directory; choose another output.")
        if status := _stat_if_exists(output):
            if not stat.S_ISREG(status.st_mode):
                raise UnbraidError(f"{output} is not a regular file; give the output a file name.")
            if any(os.path.samestat(status, other) for other in input_statuses):
                raise UnbraidError(f"{output} is also an input; choose another output.")
        if not force and (status or output.is_symlink()):
            raise _make_exists_error(output)


def validate_filename(name: str, origin: str, path_module: ModuleType = os.path) -> None:
    """Reject `name`, which comes from `origin`, unless it is one file name for `path_module`."""
    has_separator = any(character in "/\\" or character < " " for character in name)
    # On Windows, "C:x" escapes the parent directory, and "NUL" or "a:b" is not a regular file.
    is_reserved = path_module.splitdrive(name)[0] or (
        hasattr(path_module, "isreserved") and path_module.isreserved(name)
    )
    if name in ("", ".", "..") or has_separator or is_reserved:
        raise UnbraidError(
            f"{origin}: {name!r} is not a valid file name; use no slashes, control codes or "
            "reserved characters."
        )


def normalize_filename(name: str) -> str:
    """Return a key that is equal for names that some file system treats as the same."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")


def read_at_most(path: PathLike, max_bytes: int) -> bytes:
    """Return the content of `path`, or reject it unread if it is larger than `max_bytes`."""
    status = _stat_if_exists(Path(path))
    if not (status and stat.S_ISREG(status.st_mode)):
        raise UnbraidError(f"{path} does not exist or is not a file; check the path.")
    if status.st_size > max_bytes:
        raise UnbraidError(
            f"{path} exceeds the {max_bytes / 2**20:,.0f} MiB limit of its format; check the path."
        )
    return Path(path).read_bytes()


@contextmanager
def name_os_errors(path: PathLike) -> Iterator[None]:
    """Make an `OSError` that names no file, as from a write to a full disk, name `path`."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno:
            error.filename = os.fspath(path)
        raise


@contextmanager
def atomic_write(path: PathLike, *, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which is renamed to `path` if the block succeeds."""
    with name_os_errors(path), atomic_writes([path], force=force) as [temporary]:
        yield temporary


@contextmanager
def atomic_writes(paths: Sequence[PathLike], *, force: bool = False) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`; all are renamed if the block succeeds.

    A replaced file's permissions and owner are kept. Without `force`, a file that another process
    has created in the meantime is not replaced, and none of `paths` is written.
    """
    check_outputs(paths, force=force)
    targets = {
        Path(path).with_name(TEMPORARY_NAMES.replace("*", secrets.token_hex(8))): Path(path)
        for path in paths
    }
    try:
        for temporary, path in targets.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.touch(0o600 if path.exists() else 0o666)
        yield list(targets)
        with ExitStack() as rollback:
            for temporary, path in targets.items():
                if force:
                    _copy_permissions(path, temporary)
                else:
                    _reserve_path(path)
                    rollback.callback(path.unlink, missing_ok=True)
            for temporary, path in targets.items():
                temporary.replace(path)
            rollback.pop_all()
    except OSError as error:
        if isinstance(error.filename, str) and Path(error.filename) in targets:
            error.filename = str(targets[Path(error.filename)])
        raise
    finally:
        for temporary in targets:
            with suppress(FileNotFoundError, NotADirectoryError):
                temporary.unlink()


def _reserve_path(path: Path) -> None:
    """Create `path` exclusively. Unlike a hard link, this works on every file system."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise _make_exists_error(path) from None


def _copy_permissions(path: Path, temporary: Path) -> None:
    if not (status := _stat_if_exists(path)):
        return
    if sys.platform != "win32":
        for owner in (-1, status.st_uid):  # any member may set the group, only root the owner
            with suppress(OSError):
                os.chown(temporary, owner, status.st_gid)
    has_same_group = temporary.stat().st_gid == status.st_gid
    with suppress(PermissionError):  # FAT and some network file systems have no modes
        temporary.chmod(status.st_mode & (0o777 if has_same_group else 0o707))


def _stat_if_exists(path: Path) -> os.stat_result | None:
    """Return the status of `path`, or None. Unlike `Path.exists`, this raises other errors."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return path.stat()
    return None


def _stat_input(path: PathLike) -> os.stat_result | None:
    with suppress(OSError, ValueError, AttributeError):  # reading the input reports the problem
        return os.fstat(sys.stdin.fileno()) if os.fspath(path) == "-" else Path(path).stat()
    return None


def _make_exists_error(path: Path) -> UnbraidError:
    return UnbraidError(f"{path} already exists; pass `force=True` to replace it.")
