import subprocess
import sys
from pathlib import Path

import pytest

from unbraid import Tokens
from unbraid.audio import read
from unbraid.cli import demo
from unbraid.metrics import si_sdr, stoi


def test_demo_runs_without_pytorch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from unbraid.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, "demo", "-o", tmp_path], check=True)
    for name, speaker in ("source1", "john"), ("source2", "cori"), ("source3", "ljspeech"):
        separated = read(tmp_path / "separated" / f"{name}.wav")[0]
        assert si_sdr(separated, read(tmp_path / "original" / f"{speaker}.wav")[0]) > 15
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<audio") == 4 and "://" not in page


def test_demo_uses_reference_turns_when_offline(run_command, offline):
    run_command("demo")
    assert si_sdr(read("demo/separated/john.wav")[0], read("demo/original/john.wav")[0]) > 15


def test_demo_reports_codec_round_trip_with_tokens(run_command, truncate_samples):
    truncate_samples(16)  # up to the third speaker's first turn
    run_command("demo", "--tokens")
    decoded, sample_rate = read("demo/tokens/source1.wav")
    assert stoi(decoded, read("demo/separated/source1.wav")[0], sample_rate) > 0.8
    page = Path("demo/report.html").read_text("utf-8")
    assert page.count("<audio") == 5
    assert " ".join(map(str, Tokens.load("demo/tokens/source1.sec").codes[0, :16])) in page
    assert demo._load_codec(is_requested=False)  # Mimi is cached now


def test_demo_downloads_no_codec_by_default(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    assert demo._load_codec(is_requested=False) is None
    assert "--tokens" in capsys.readouterr().err
