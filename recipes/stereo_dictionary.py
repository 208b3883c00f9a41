"""Rebuild the dictionary of the live stereo enhancer.

python recipes/stereo_dictionary.py DATA/other/librispeech-untranscribed
"""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from unbraid import audio
from unbraid.nmf import factorize
from unbraid.separation.stereo.live import DICTIONARY_PATH, WINDOW_S

SAMPLE_RATE = 16_000
ATOM_COUNT = 128
FRAMES_PER_FILE = 60


def learn_dictionary(paths, iteration_count):
    """Return (bins, atoms) learned by sparse NMF from random frames of the recordings `paths`."""
    rng = np.random.default_rng(0)
    stft = audio.Stft.low_latency(round(WINDOW_S * SAMPLE_RATE), 64)
    frames = []
    for path in paths:
        speech = audio.resample(*audio.read(path), SAMPLE_RATE)
        spectra = stft.transform_frames(speech / speech.std())
        frames.append(rng.choice(np.abs(spectra), FRAMES_PER_FILE))
    magnitude = np.concatenate(frames).T
    sparsity = 3 * magnitude.mean()
    return factorize(magnitude, ATOM_COUNT, sparsity=sparsity, max_iter=iteration_count).W


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech_directory", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="by default the package's dictionary")
    parser.add_argument("--quick", action="store_true", help="use 4 files and 10 iterations")
    options = parser.parse_args()
    if options.quick and not options.output:
        parser.error("--quick requires --output")
    paths = audio.find_audio(options.speech_directory)
    atoms = learn_dictionary(paths[:4], 10) if options.quick else learn_dictionary(paths, 60)
    tensors = {"atoms": np.ascontiguousarray(atoms, np.float16)}
    save_file(tensors, options.output or DICTIONARY_PATH, {"format_version": "1"})


if __name__ == "__main__":
    main()
