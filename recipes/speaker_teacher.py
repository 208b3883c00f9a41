"""Initial class vectors for the speaker embedding, from Resemblyzer (Apache 2.0).

It requires `pip install --no-deps resemblyzer`, of which only the weights are used.
"""

from importlib.metadata import distribution

import torch
from corpora import SAMPLE_RATE
from torch import nn
from torch.nn import functional

N_FFT, HOP_LENGTH, MEL_COUNT, HIDDEN_SIZE = 400, 160, 40, 256
CROP_SAMPLE_COUNT, CROP_COUNT = 25_600, 2


@torch.no_grad()
def compute_class_vectors(speakers, speeds, size):
    """Return a partly whitened vector of `size` for each of the bank's `speakers` at each speed."""
    from transformers.audio_utils import mel_filter_bank

    device = speakers.samples.device
    path = distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt")
    lstm = nn.LSTM(MEL_COUNT, HIDDEN_SIZE, 3, batch_first=True)
    teacher = nn.ModuleDict({"lstm": lstm, "linear": nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)}).to(
        device
    )
    teacher.load_state_dict(
        torch.load(path, device, weights_only=False)["model_state"], strict=False
    )
    filters = mel_filter_bank(N_FFT // 2 + 1, MEL_COUNT, 0, 8_000, SAMPLE_RATE, "slaney", "slaney")
    filters = torch.tensor(filters, dtype=torch.float32, device=device)
    window = torch.hann_window(N_FFT, device=device)

    def embed_speakers(indices, speed):
        audio = 0.05 * speakers.crop(indices.repeat(CROP_COUNT), CROP_SAMPLE_COUNT, speed)
        spectra = torch.stft(audio, N_FFT, HOP_LENGTH, window=window, return_complex=True)
        _, (hidden, _) = lstm(spectra.abs().square().mT @ filters)
        embeddings = functional.normalize(teacher["linear"](hidden[-1]).relu())
        return embeddings.view(CROP_COUNT, len(indices), -1).mean(0)

    batches = torch.arange(len(speakers.lengths), device=device).split(64)
    rows = [torch.stack([embed_speakers(batch, speed) for speed in speeds], 1) for batch in batches]
    embeddings = torch.cat(rows).flatten(0, 1)
    left, singular_values, _ = torch.linalg.svd(
        embeddings - embeddings.mean(0), full_matrices=False
    )
    return 0.7 * functional.normalize(left[:, :size] * singular_values[:size] ** 0.6)
