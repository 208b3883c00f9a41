import ntpath
import posixpath
import signal
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

from unbraid import UnbraidError, audio
from unbraid.cli.common import set_termination_handler
from unbraid.files import atomic_write, atomic_writes, check_outputs, validate_filename


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o664])
def test_atomic_write_keeps_mode_of_replaced_file(tmp_path, mode):
    path = tmp_path / "private"
    path.write_text("old")
    path.chmod(mode)
    with atomic_write(path, force=True) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
        temporary.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_atomic_writes_keeps_output_of_faster_run(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    with pytest.raises(UnbraidError, match="b already exists"), atomic_writes(paths):
        paths[1].write_text("faster")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("b", "faster")]


def test_check_outputs_rejects_dangling_link_and_overlong_name(tmp_path):
    (tmp_path / "link").symlink_to("absent")
    with pytest.raises(UnbraidError, match="already exists"):
        check_outputs([tmp_path / "link"])
    with pytest.raises(OSError, match="too long"):
        check_outputs([tmp_path / ("x" * 300)])


def test_command_never_replaces_redirected_standard_input(run_command, monkeypatch):
    audio.write("a.wav", np.ones(99), 16_000)
    with Path("a.wav").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also an input" in run_command("denoise", "-", "-o", "a.wav", "--force", fails=True)


@pytest.mark.parametrize("name", ["C:x", "NUL", "a:b"])
def test_validate_filename_rejects_drives_and_devices_on_windows_only(name):
    validate_filename(name, "Line 1", posixpath)
    with pytest.raises(UnbraidError, match="not a valid file name"):
        validate_filename(name, "Line 1", ntpath)


def test_set_termination_handler_respects_nohup():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        set_termination_handler(signal.SIG_DFL)
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous)
