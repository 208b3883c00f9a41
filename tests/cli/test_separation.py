import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import unbraid
from unbraid.audio import read, write
from unbraid.metrics import si_sdr
from unbraid.samples import TALKERS

SAMPLE_RATE = 16_000
UNBRAID_COMMAND = [sys.executable, "-m", "unbraid"]


@pytest.fixture
def scene(run_command, voices, sources):
    write("mix.wav", sources[:2].sum(axis=0), SAMPLE_RATE)
    voices[0].save("alice.voice")
    voices[1].save("bob.voice")
    return sources[:2]


def read_stems(directory, *names):
    assert sorted(path.stem for path in Path(directory).glob("*.wav")) == sorted(names)
    return np.stack([read(Path(directory, f"{name}.wav"))[0] for name in names])


def test_separate_accepts_learned_voice_and_recording_as_voices(run_command, scene):
    run_command("learn", TALKERS[0].enrolment, TALKERS[0].enrolment, "-o", "ann.voice")
    assert json.loads(run_command("info", "ann.voice", "--json"))["learned_from_s"] > 80
    run_command(
        "separate", "mix.wav", "--voice", "ann.voice", "--voice", TALKERS[1].enrolment, "-o", "out"
    )
    assert si_sdr(read_stems("out", "ann", "john-enrolment"), scene).min() > 8


def test_separate_adds_rest_stem_and_renames_colliding_voice(run_command, scene):
    Path("alice.voice").rename("Rest.voice")
    run_command("separate", "mix.wav", "--voice", "Rest.voice", "-o", "out")
    assert si_sdr(read_stems("out", "Rest-2", "rest"), scene).min() > 4


@pytest.mark.parametrize(
    "options", [["--alone", "a=0-10.5", "--alone", "b=0:10-0:20"], ["--labels", "labels.txt"]]
)
def test_separate_learns_voices_from_ranges_or_labels(run_command, scene, options):
    enrollments = [read(speaker.enrolment)[0][: 10 * SAMPLE_RATE] for speaker in TALKERS[:2]]
    write("talk.wav", np.concatenate([*enrollments, scene.sum(axis=0)]), SAMPLE_RATE)
    Path("labels.txt").write_text("0\t10\ta\n10\t30\tb\n20\t30\ta\n")
    run_command("separate", "talk.wav", *options, "-o", "out")
    assert si_sdr(read_stems("out", "a", "b")[:, 20 * SAMPLE_RATE :], scene).min() > 7


def test_separate_writes_stereo_stems_and_report(run_command, scene):
    images = np.stack([[scene[0], np.roll(scene[0], 6)], [np.roll(scene[1], 4), scene[1]]])
    write("room.wav", images.sum(axis=0), SAMPLE_RATE)
    run_command("separate", "room.wav", "--spacing", "0.2", "--report", "-o", "out")
    assert si_sdr(read_stems("out", "source1", "source2"), images).min() > 10
    assert "Angular spectrogram" in Path("out/report.html").read_text("utf-8")


def test_report_shows_pans_for_one_speaker_per_channel(run_command, scene):
    write(
        "call.wav",
        [read(speaker.speech)[0][: 3 * SAMPLE_RATE] for speaker in TALKERS[:2]],
        SAMPLE_RATE,
    )
    run_command("separate", "call.wav", "--report", "-o", "out")
    page = Path("out/report.html").read_text("utf-8")
    assert "Pan <b>-1.00</b>" in page and "Pan <b>+1.00</b>" in page


def test_given_delays_select_the_stereo_stems_and_their_order(run_command, scene):
    images = np.stack([[np.roll(scene[1], 4), scene[1]], [scene[0], np.roll(scene[0], 6)]])
    write("room.wav", images.sum(axis=0), SAMPLE_RATE)
    run_command("separate", "room.wav", "--delay", 0.25, "--delay", -0.375, "-o", "out")
    assert si_sdr(read_stems("out", "source1", "source2"), images).min() > 10
    assert "±11.66" in run_command(
        "separate", "room.wav", "--delay", 1, "--delay", 40, "-o", "x", fails=True
    )


def test_briefly_labelled_speaker_gets_a_track(run_command, scene):
    write(
        "talk.wav",
        np.concatenate(
            [scene[0, : 3 * SAMPLE_RATE], scene[1, SAMPLE_RATE : 13 * SAMPLE_RATE // 10]]
        ),
        SAMPLE_RATE,
    )
    Path("labels.txt").write_text("0\t3\tann\n3\t3.3\tbo\n")
    run_command("separate", "talk.wav", "--labels", "labels.txt", "-o", "out")
    ann, bo = read_stems("out", "ann", "bo")
    assert (
        si_sdr(ann[: 3 * SAMPLE_RATE], scene[0, : 3 * SAMPLE_RATE]) > 20
        and bo[3 * SAMPLE_RATE :].any()
    )


def test_report_of_a_long_recording_links_its_audio_and_shows_every_turn(run_command):
    write("a #1.wav", np.random.default_rng(0).normal(0, 0.1, 300 * 8_000), 8_000)
    Path("labels.txt").write_text("0\t150\tann?\n150\t300\tbo\n")
    run_command("separate", "a #1.wav", "--labels", "labels.txt", "--report", "-o", "out")
    page = Path("out/report.html").read_text("utf-8")
    assert 'src="../a%20%231.wav"' in page and 'src="ann%3F.wav"' in page
    assert "M150.00 .15H300.00" in page and "<b>2:30</b>" in page and len(page) < 1e6


def test_report_escapes_names(run_command, scene):
    name = '<img src=x onerror="alert(1)">$\\frac{ 声 {{7}}'
    Path("bob.voice").rename(f"{name}.voice")
    write("<script>.wav", [0.5], SAMPLE_RATE)
    run_command("separate", "<script>.wav", "--voice", f"{name}.voice", "--report", "-o", "out")
    page = Path("out/report.html").read_text("utf-8")
    assert page.count("<script") == 1 and "<img src=x" not in page
    assert "声 {{7}}" in page


def test_denoise_command_matches_library_call(run_command, scene):
    run_command("denoise", "mix.wav", "-o", "clean.wav")
    np.testing.assert_array_equal(read("clean.wav")[0], unbraid.denoise(*read("mix.wav")))


def test_commands_replace_outputs_only_with_force_and_never_inputs(run_command, scene):
    command = ["separate", "mix.wav", "--voice", "alice.voice", "-o", "out"]
    run_command(*command)
    assert "--force" in run_command(*command, fails=True)
    run_command(*command, "--force")
    Path("link.wav").symlink_to("mix.wav")
    assert "also an input" in run_command(
        "denoise", "mix.wav", "-o", "link.wav", "--force", fails=True
    )
    assert "also an input" in run_command(
        "separate", "out/rest.wav", *command[2:], "--force", fails=True
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("separate mix.wav --sources 17 -o out", "1 to 16"),
        ("separate alice.voice --voice bob.voice -o out", "not audio"),
        ("separate mix.wav --voice nobody.voice -o out", "does not exist"),
        ("separate mix.wav --voice bob.voice -o mix.wav", "not a directory"),
        ("separate mix.wav --alone a=100-200 -o out", "where a talks alone"),
        ("separate nan.wav --voice bob.voice -o out", "NaN"),
        ("denoise mix.wav -o out.txt", ".flac"),
        ("learn mix.wav -o out.wav", ".voice"),
        ("learn mix.wav -o out.voice --atoms 0", "atoms"),
        ("mix mix.wav -o out", "two or more"),
    ],
)
def test_errors_name_their_cause_and_leave_no_file(run_command, scene, command, cause):
    soundfile.write("nan.wav", np.append(np.tile(scene[0], 8), np.nan), SAMPLE_RATE, "FLOAT")
    before = {path for path in Path().rglob("*") if path.is_file()}
    assert cause in run_command(*command.split(), fails=True)
    assert {path for path in Path().rglob("*") if path.is_file()} == before


def test_score_matches_separated_stems_to_sources_of_mix(run_command, scene):
    run_command("mix", TALKERS[0].speech, TALKERS[1].speech, "--snr", "5", "-o", "made")
    run_command(
        "separate", "made/mix.wav", "--voice", "bob.voice", "--voice", "alice.voice", "-o", "out"
    )
    arguments = ["out", "-r", "made", "-m", "made/mix.wav", "--no-perceptual"]
    first, second = json.loads(run_command("score", *arguments, "--json"))["scores"]
    assert [Path(row["estimate"]).stem for row in (first, second)] == ["alice", "bob"]
    assert first["si_sdr"] - first["si_sdri"] == pytest.approx(5, abs=0.3)
    assert f"{first['sdr']:.2f}" in run_command("score", *arguments)


@pytest.mark.parametrize("estimates", [["by-mixture"], ["first", "second"]])
def test_score_skips_silent_reference_in_corpus(run_command, scene, estimates):
    for name, references in [("x", scene), ("y", scene * [[1], [0]])]:
        write(f"mix/{name}.wav", references.sum(axis=0), SAMPLE_RATE)
        for index, directory in enumerate(["first", "second"]):
            write(f"s{index + 1}/{name}.flac", references[index], SAMPLE_RATE)
            for path in (f"{directory}/{name}.wav", f"by-mixture/{name}/{directory}.wav"):
                write(path, scene[1 - index] + 0.1 * scene[index], SAMPLE_RATE)
    options = ["-r", "s1", "-r", "s2", "-m", "mix", "--json", "--no-perceptual"]
    result = json.loads(run_command("score", *estimates, *options))
    assert [row["silent"] for row in result["scores"]] == [False, False, False, True]
    assert result["mean"]["si_sdr"] == pytest.approx(20, abs=0.2)


def test_live_separates_piped_wav(scene):
    command = [*UNBRAID_COMMAND, "live", "--voice", "alice.voice", "--voice", "bob.voice"]
    result = subprocess.run(
        command, input=Path("mix.wav").read_bytes(), capture_output=True, check=True
    )
    assert si_sdr(soundfile.read(io.BytesIO(result.stdout))[0].T, scene).min() > 1.5


def test_live_writes_output_before_input_ends(sources):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*UNBRAID_COMMAND, "live", "--rate", "16000"], **pipes) as process:
        os.write(
            process.stdin.fileno(), (sources[0, :1600] * 9999).astype("<i2").repeat(2).tobytes()
        )
        assert len(process.stdout.read(4 * (1600 - 128))) == 4 * (1600 - 128)
        assert len(process.communicate()[0]) == 4 * 128
