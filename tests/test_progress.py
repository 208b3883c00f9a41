import pytest

from unbraid import progress


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")


def test_track_prints_nothing_by_default(capsys):
    assert list(progress.track("abc", "Reading", 3)) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_track_advances_by_item_size_and_prints_label_verbatim(capsys):
    with progress.enable_display():
        for item in progress.track(["abc", "d"], "[bold]take", 4, len):
            if item == "d":
                with progress.show_bar("Nested", None):  # adding a bar redraws the display
                    captured = capsys.readouterr()
    assert "[bold]take" in captured.err and "75%" in captured.err and not captured.out
    assert not progress.is_display_enabled()
