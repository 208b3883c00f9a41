"""Corpus jobs: python benchmarks/batch_corpus.py throughput|million"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import DATA_DIRECTORY, UNBRAID_EXECUTABLE, measure_command, print_header, print_row

from unbraid import audio

CORPUS = DATA_DIRECTORY / "librispeech/train"


def measure_baseline_speed(files):
    """Return the multiple of real time of a loop over `files`, with its model already loaded."""
    import torch
    from transformers import MimiModel

    model = MimiModel.from_pretrained("kyutai/mimi").eval()

    def encode_file(path):
        clip = audio.resample(*audio.read(path), 24_000)
        with torch.inference_mode():
            model.encode(torch.from_numpy(clip)[None, None], num_quantizers=8)
        return len(clip) / 24_000

    encode_file(files[0])
    start_time = time.perf_counter()
    return sum(map(encode_file, files)) / (time.perf_counter() - start_time)


def measure_unbraid_speed(corpus, output, *options):
    """Return the hours, the multiple of real time and the MB per hour of the whole command."""
    elapsed_s, _ = measure_command("batch", "encode", corpus, "-o", output, "--levels", 8, *options)
    with (output / "manifest.jsonl").open() as manifest:
        duration_s = sum(json.loads(line)["duration"] for line in manifest)
    byte_count = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    return (
        f"{duration_s / 3600:.2f}",
        f"{duration_s / elapsed_s:.1f}",
        f"{byte_count / duration_s * 3600 / 1e6:.1f}",
    )


def measure_throughput(directory, step=8):
    """Print the speed of encoding one in `step` files of the corpus."""
    files = audio.find_audio(CORPUS)[::step]
    (directory / "whole.txt").write_text("\n".join(map(str, files)))
    for index, path in enumerate(files[::2]):
        clip, sample_rate = audio.read(path)
        for second in range(len(clip) // sample_rate):
            audio.write(
                directory / f"short/{index}/{second}.flac",
                clip[second * sample_rate :][:sample_rate],
                sample_rate,
            )
    print_header("Program", "Hours", "x real time", "MB written an hour")
    print_row("transformers", "", f"{measure_baseline_speed(files[::15]):.1f}", "")
    print_row("batch encode", *measure_unbraid_speed(directory / "whole.txt", directory / "a"))
    print_row(
        "batch encode, clips of 1 s", *measure_unbraid_speed(directory / "short", directory / "b")
    )


def measure_million_entries(directory):
    """Print the progress and memory of the first 30 s of a run over a million segments."""
    audio.write(directory / "talk.wav", *audio.read(audio.find_audio(CORPUS)[0]))
    with (directory / "list.csv").open("w") as manifest:
        manifest.write("id,path,start,end,text\n")
        manifest.writelines(f"{n // 1000}/{n},talk.wav,1,1.05,some words\n" for n in range(10**6))
    output = directory / "out"
    start_time = time.perf_counter()
    with subprocess.Popen(
        [UNBRAID_EXECUTABLE, "batch", "denoise", directory / "list.csv", "-o", output]
    ) as process:
        while not (output / "0/0.wav").exists():
            time.sleep(0.01)
        print(f"The first output came after {time.perf_counter() - start_time:.1f} s.")
        print_header("Outputs", "MB of the command", "MB of its workers")
        for _ in range(3):
            time.sleep(10)
            command = psutil.Process(process.pid)
            main_mb, *workers = (p.memory_info().rss / 1e6 for p in [command, *command.children()])
            print_row(
                sum(1 for _ in output.rglob("*.wav")), f"{main_mb:.0f}", f"{sum(workers):.0f}"
            )
        process.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        {"throughput": measure_throughput, "million": measure_million_entries}[sys.argv[1]](
            Path(name)
        )
