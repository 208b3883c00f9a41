"""Batched waveform augmentation in PyTorch, on any device. Audio is (batch, samples) at 16 kHz.

Every function draws from PyTorch's global generator, which the training loop seeds at each step.
"""

import math

import numpy as np
import torch
from corpora import SAMPLE_RATE, join_groups, load_clips, read_index
from torch.nn import functional


class SignalBank:
    """Holds int16 `signals` of any lengths on `device`, and crops batches from them."""

    def __init__(self, signals, device):
        self.samples = torch.from_numpy(np.concatenate(signals)).to(device)
        self.lengths = torch.tensor([len(signal) for signal in signals], device=device)
        self.starts = self.lengths.cumsum(0) - self.lengths

    def draw_indices(self, count, exponent=0.5):
        """Return `count` signal indices with probabilities proportional to length ** exponent."""
        return torch.multinomial(self.lengths.float() ** exponent, count, replacement=True)

    def crop(self, indices, sample_count, speed=1.0, offsets=None):
        """Return unit-power crops played at `speed`, looping short signals.

        `offsets` are the crops' first samples within their signals; by default they are random.
        """
        lengths = self.lengths[indices, None]
        if offsets is None:
            offsets = (torch.rand(len(indices), device=indices.device) * lengths[:, 0]).long()
        source_count = 256 * round(sample_count * speed / 256) if speed != 1 else sample_count
        positions = offsets[:, None] + torch.arange(source_count, device=indices.device)
        audio = self.samples[self.starts[indices, None] + positions % lengths].float()
        if speed != 1:
            audio = torch.fft.irfft(torch.fft.rfft(audio), sample_count)
        return normalize_power(audio)


class Acoustics:
    """Draws rooms and noises from one split of the packs in `pack_directory`."""

    def __init__(self, pack_directory, device, *, held_out=False):
        noises = read_index(pack_directory, "noise", held_out=held_out)
        groups = join_groups(noises, load_clips(pack_directory, noises))
        self.noises = SignalBank(list(groups.values()), device)
        rooms = load_clips(pack_directory, read_index(pack_directory, "room", held_out=held_out))
        responses = np.stack([np.pad(room, (0, SAMPLE_RATE - len(room))) for room in rooms])
        self.measured_responses = torch.from_numpy(responses).to(device).float()

    def draw_room_responses(self, audio, probability):
        """Return a unit-energy impulse response for each row; the direct sound is at sample 16.

        A row is reverberant with `probability`: half are measured rooms, half decaying noise.
        """
        time_s = torch.arange(SAMPLE_RATE, device=audio.device) / SAMPLE_RATE
        direct = (torch.arange(SAMPLE_RATE, device=audio.device) == 16).float()
        tail = torch.randn(len(audio), SAMPLE_RATE, device=audio.device)
        tail *= 1e-3 ** (time_s / draw_uniform(audio, 0.15, 0.9))
        tail *= time_s > draw_uniform(audio, 0.002, 0.012)
        synthetic = direct + functional.normalize(tail) * draw_gain(audio, -14, 6)
        chosen = torch.randint(len(self.measured_responses), (len(audio),), device=audio.device)
        responses = choose_rows(0.5, self.measured_responses[chosen], synthetic)
        return functional.normalize(choose_rows(probability, responses, direct))

    def draw_noise(self, audio):
        """Return unit-power noise shaped like `audio`: recorded, or stationary and coloured."""
        recorded = self.noises.crop(self.noises.draw_indices(len(audio)), audio.shape[1])
        frequencies_hz = get_frequencies_hz(audio)
        slope = (1 + frequencies_hz / 200) ** draw_uniform(audio, -1.3, 0.1)
        colored = apply_filter(torch.randn_like(audio), slope * draw_equalizer(audio, 4))
        return choose_rows(0.6, recorded, normalize_power(colored))


def normalize_power(audio):
    return audio * (audio.square().mean(-1, keepdim=True) + 1e-10).rsqrt()


def draw_uniform(audio, low, high):
    """Return (batch, 1) values from `low` to `high`."""
    return low + (high - low) * torch.rand(len(audio), 1, device=audio.device)


def draw_gain(audio, low_db, high_db):
    return 10 ** (draw_uniform(audio, low_db, high_db) / 20)


def choose_rows(probability, chosen, otherwise):
    """Return each row of `chosen` with `probability`, and else that of `otherwise`."""
    return torch.where(draw_uniform(chosen, 0, 1) < probability, chosen, otherwise)


def get_frequencies_hz(audio):
    return torch.fft.rfftfreq(audio.shape[-1], 1 / SAMPLE_RATE, device=audio.device)


def apply_filter(audio, gains):
    """Apply zero-phase `gains` at `get_frequencies_hz(audio)` by circular convolution."""
    return torch.fft.irfft(torch.fft.rfft(audio) * gains, audio.shape[-1])


def convolve(audio, responses):
    """Return the first `audio.shape[-1]` samples of the linear convolution of each row."""
    n_fft = 2 ** math.ceil(math.log2(audio.shape[-1] + responses.shape[-1]))
    spectra = torch.fft.rfft(audio, n_fft) * torch.fft.rfft(responses, n_fft)
    return torch.fft.irfft(spectra, n_fft)[..., : audio.shape[-1]]


def draw_equalizer(audio, deviation_db, term_count=8):
    """Return smooth random gains for `apply_filter`, as a cosine series in log frequency."""
    position = torch.log1p(get_frequencies_hz(audio) / 200) / math.log1p(SAMPLE_RATE / 400)
    orders = torch.arange(1, term_count + 1, device=audio.device)[:, None]
    basis = torch.cos(math.pi * orders * position) * orders**-0.5 * 0.85
    weights = torch.randn(len(audio), term_count, 1, device=audio.device)
    return 10 ** (deviation_db / 20 * (weights * basis).sum(1))


def draw_band_limit(audio, telephone_probability, low_pass_probability=0.15):
    """Return gains for `apply_filter`: a telephone band, a codec's low-pass, or the full band."""
    frequencies_hz = get_frequencies_hz(audio)

    def draw_band(high_pass_range_hz, low_pass_range_hz):
        high_pass = (draw_uniform(audio, *high_pass_range_hz) / (frequencies_hz + 1)) ** 6
        low_pass = (draw_uniform(audio, *low_pass_range_hz) - frequencies_hz) / 40
        return (1 + high_pass).rsqrt() * torch.sigmoid(low_pass)

    wide = choose_rows(
        low_pass_probability, draw_band((20, 200), (4500, 7600)), draw_band((5, 90), (7600, 8400))
    )
    return choose_rows(telephone_probability, draw_band((60, 380), (3300, 3900)), wide)


def draw_level_drift(audio, deviation_db, knot_count=6):
    """Return smooth random gains over time, shaped like `audio`."""
    knots = torch.randn(len(audio), 1, knot_count, device=audio.device)
    curve = functional.interpolate(knots, audio.shape[1], mode="linear", align_corners=True)
    return 10 ** (deviation_db / 20 * curve[:, 0])


def distort(audio):
    """Apply soft clipping and the signal-dependent noise of a companded codec."""
    limit = draw_uniform(audio, 1.5, 8)
    audio = limit * torch.tanh(normalize_power(audio) / limit)
    return audio * (1 + draw_gain(audio, -40, -18) * torch.randn_like(audio))
