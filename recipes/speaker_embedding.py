"""Train the speaker embedding on the packs that pack_corpora.py wrote.

    python recipes/speaker_embedding.py PACKS OUTPUT_DIRECTORY [SETTINGS.toml]

Copy OUTPUT_DIRECTORY/embedding.safetensors to src/unbraid/diarization/models. A run resumes.
The default settings need a GPU; speaker-embedding-cpu.toml trains on one core.
"""

import math
import sys

import augmentation as augment
import numpy as np
import safetensors.torch
import torch
from corpora import join_groups, load_clips, read_index
from speaker_teacher import compute_class_vectors
from torch import nn
from torch.nn import functional

from unbraid import training
from unbraid.diarization import network

MODEL_NAME = "embedding.safetensors"
SAMPLES_PER_FRAME = network.FRAME_STRIDE * network.HOP_LENGTH
MIN_SPEAKER_DURATION_S = 2.5
ENVELOPE_QUEFRENCY = 28  # samples; shorter than the period of any voice
LOGIT_SCALE = 30
COVARIANCE_MOMENTUM = 0.01
WHITENING_EXPONENT, WHITENING_SHRINKAGE = 0.4, 0.3


class EmbeddingTrainingConfig(training.RunSettings):
    steps: int = 10_000
    clip_norm: float | None = 5.0
    log_every: int = 100
    speeds: tuple[float, ...] = (0.84, 0.92, 1.0, 1.09, 1.19)
    """A speaker at each of these speeds is a class of its own."""
    frame_count: int = 72
    crops_per_speed: int = 96
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    margin: float = 0.25
    dropout: float = 0.1
    equalizer_db: float = 4.0
    pitch_deviation: float = 0.1
    """Standard deviation of the log pitch shift, which leaves the formants and the class alone."""
    use_teacher: bool = False
    """Whether Resemblyzer initializes the class vectors, which lets a short run learn sooner."""

    @property
    def crop_sample_count(self):
        return self.frame_count * SAMPLES_PER_FRAME


class NormalizedConvolution(nn.Module):
    """A convolution of `spec` followed by batch normalization, which `fold` merges into it."""

    def __init__(self, spec):
        super().__init__()
        self.spec = spec
        fan_in = math.prod(spec.kernel) * spec.input_size
        self.weight = nn.Parameter(torch.randn(spec.output_size, fan_in) * fan_in**-0.5)
        self.normalization = nn.BatchNorm2d(spec.output_size)

    def forward(self, inputs):
        spec = self.spec
        kernel = self.weight.view(spec.output_size, *spec.kernel, -1).permute(0, 3, 1, 2)
        outputs = functional.conv2d(
            inputs.permute(0, 3, 1, 2), kernel, None, spec.stride, spec.padding, (spec.dilation, 1)
        )
        return self.normalization(outputs).permute(0, 2, 3, 1)

    def fold(self):
        """Return the (kernel * inputs + 1, outputs) weights, whose last row is the bias."""
        norm = self.normalization
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return torch.vstack([self.weight.T * scale, norm.bias - norm.running_mean * scale])


class EmbeddingTask(training.Task):
    """Classifies speakers with an additive-margin softmax, from a long and a short segment."""

    def __init__(self, pack_directory, config, device):
        self.config, self.device = config, device
        self.speakers = load_speakers(pack_directory, device, held_out=False)
        self.held_out_speakers = load_speakers(pack_directory, device, held_out=True)
        self.acoustics = augment.Acoustics(pack_directory, device)
        self.mel_filters = torch.from_numpy(network.build_mel_filters()).to(device)
        self.window = torch.hann_window(network.N_FFT, device=device)

        self.convolutions = {
            name: NormalizedConvolution(spec) for name, spec in network.LAYER_SPECS.items()
        }
        class_count = len(self.config.speeds) * len(self.speakers.lengths)
        self.module = nn.ModuleDict(self.convolutions)
        self.module["classes"] = nn.Embedding(class_count, network.EMBEDDING_SIZE)
        self.module["dropout"] = nn.Dropout(config.dropout)
        self.module.register_buffer("covariance", 1e-6 * torch.eye(network.EMBEDDING_SIZE))
        nn.init.normal_(self.module["classes"].weight, std=0.05)
        for name, layer in self.convolutions.items():
            if name.startswith("mix"):
                nn.init.constant_(layer.normalization.weight, 0.3)
        self.module.to(device)
        if config.use_teacher:
            vectors = compute_class_vectors(self.speakers, config.speeds, network.EMBEDDING_SIZE)
            self.module["classes"].weight.data.copy_(vectors)
        self.layers = self.convolutions | {
            "relu": torch.relu,
            "embedding": nn.Sequential(self.module["dropout"], self.convolutions["embedding"]),
        }

        matrices = [layer.weight for layer in self.convolutions.values() if len(layer.weight) > 1]
        self.optimizers = {
            "loss": training.build_optimizers(
                self.module.parameters(),
                matrices,
                learning_rate=config.learning_rate,
                betas=(0.9, 0.99),
                adam_weight_decay=config.weight_decay / 5,
                weight_decay=config.weight_decay,
            )
        }

    def build_batch(self, step, rng):
        return ()  # drawn on the device, in `compute_losses`

    def compute_learning_rate_factor(self, step, step_count):
        return training.compute_trapezoid_schedule(step, step_count, 199, decay_fraction=0.7)

    def compute_losses(self, batch, step):
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            features, memberships, labels = self._draw_examples()
        embeddings = self._embed(features, memberships)
        with torch.autocast(self.device.type, enabled=False):
            self.module.covariance.lerp_(embeddings[:, 0].detach().T.cov(), COVARIANCE_MOMENTUM)
            cosines = embeddings @ functional.normalize(self.module["classes"].weight).T
            margins = torch.tensor([[1.0], [0.4]], device=self.device) * self.config.margin
            targets = labels[:, None, None].expand(-1, 2, 1)
            penalty = -min(step / 1500, 1) * margins.expand(len(labels), 2, 1)
            logits = LOGIT_SCALE * cosines.scatter_add(2, targets, penalty)
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        accuracy = (cosines[:, 0].argmax(-1) == labels).float().mean()
        return training.Losses({"loss": loss}, {"accuracy": accuracy})

    def validate_model(self):
        """Return equal error rates of held-out speakers, between two disjoint crops of each."""
        bank = self.held_out_speakers
        indices = torch.nonzero(bank.lengths > 2.5 * self.config.crop_sample_count)[:, 0]
        crops = [
            bank.crop(indices, self.config.crop_sample_count, offsets=offsets)
            for offsets in (0 * indices, bank.lengths[indices] - self.config.crop_sample_count)
        ]
        scores, whitening = {}, compute_whitening_matrix(self.module.covariance)
        for name, transform in ("clean", torch.clone), ("degraded", self._degrade):
            everything = torch.ones(len(indices), 1, self.config.frame_count, device=self.device)
            first, second = (
                self._embed(self._compress(self._compute_power(transform(crop))), everything)[:, 0]
                for crop in crops
            )
            first, second = (functional.normalize(each @ whitening) for each in (first, second))
            scores[f"eer_{name}"] = compute_equal_error_rate((first @ second.T).cpu().numpy())
        return training.Validation(scores)

    def export_model(self, output_directory):
        tensors = {name: layer.fold() for name, layer in self.convolutions.items()}
        tensors["embedding"] @= compute_whitening_matrix(self.module.covariance)
        tensors = {name: tensor.half().cpu() for name, tensor in tensors.items()}
        safetensors.torch.save_file(tensors, output_directory / MODEL_NAME)

    def _embed(self, features, memberships):
        vectors, attention = network.encode_frames(self.layers, features)
        with torch.autocast(self.device.type, enabled=False):
            weights = memberships * attention.float()[:, None]
            return network.pool_frames(self.layers, vectors.float(), weights)

    def _draw_examples(self):
        """Return features, the memberships (batch, 2, frames) of both segments, and the classes."""
        bank, count = self.speakers, self.config.crops_per_speed
        probabilities = bank.lengths.clamp(max=150 * network.SAMPLE_RATE).float() ** 0.6
        indices = torch.multinomial(
            probabilities, len(self.config.speeds) * count, replacement=True
        )
        groups = list(enumerate(zip(self.config.speeds, indices.split(count), strict=True)))
        audio = torch.cat(
            [bank.crop(group, self.config.crop_sample_count, s) for _, (s, group) in groups]
        )
        labels = torch.cat(
            [group * len(self.config.speeds) + number for number, (_, group) in groups]
        )

        # In some crops another speaker has the first or the last frames, as at a turn change.
        frames = torch.arange(self.config.frame_count, device=self.device)
        start = augment.draw_uniform(audio, -60, 14).clamp(min=0)
        end = self.config.frame_count - augment.draw_uniform(audio, -60, 14).clamp(min=0)
        is_target = (frames >= start) & (frames < end)
        others = audio[torch.randperm(len(audio), device=self.device)]
        leak = augment.choose_rows(0.15, augment.draw_gain(audio, -25, -10), 0)
        audio = torch.where(
            is_target.repeat_interleave(SAMPLES_PER_FRAME, 1),
            audio + leak * others,
            others * augment.draw_gain(audio, -10, 6),
        )
        short_count = augment.draw_uniform(audio, 14, 36)
        short_start = start + augment.draw_uniform(audio, 0, 1) * (end - start - short_count)
        is_short = (frames >= short_start) & (frames < short_start + short_count)

        power = self._compute_power(self._degrade(audio))
        if self.config.pitch_deviation:
            power = augment.choose_rows(
                0.6, shift_pitch(power, self.config.pitch_deviation).flatten(1), power.flatten(1)
            ).view_as(power)
        features = mask_bands(self._compress(power))
        return features, torch.stack([is_target, is_short], 1).float(), labels

    def _degrade(self, audio):
        audio = audio * augment.draw_level_drift(audio, 3)
        audio = augment.convolve(audio, self.acoustics.draw_room_responses(audio, 0.45))
        noise_gain = augment.choose_rows(0.7, augment.draw_gain(audio, -32, -4), 1e-3)
        audio = augment.normalize_power(audio) + noise_gain * self.acoustics.draw_noise(audio)
        audio = augment.choose_rows(0.2, augment.distort(audio), audio)
        gains = augment.draw_equalizer(audio, self.config.equalizer_db)
        return augment.apply_filter(audio, gains * augment.draw_band_limit(audio, 0.3))

    def _compute_power(self, audio):
        spectra = torch.stft(
            audio, network.N_FFT, network.HOP_LENGTH, window=self.window, return_complex=True
        )
        return spectra.mT[:, :-1].abs().square()

    def _compress(self, power):
        return network.compress_mel_power(power @ self.mel_filters)


def load_speakers(pack_directory, device, *, held_out):
    clips = read_index(pack_directory, "speech", held_out=held_out)
    signals = join_groups(clips, load_clips(pack_directory, clips)).values()
    min_sample_count = MIN_SPEAKER_DURATION_S * network.SAMPLE_RATE
    return augment.SignalBank([s for s in signals if len(s) >= min_sample_count], device)


def shift_pitch(power, deviation):
    """Stretch the harmonic fine structure of (batch, frames, bins) `power` under its envelope."""
    batch_size, frame_count, bin_count = power.shape
    log_power = torch.log(power + 1e-7 * power.mean((1, 2), keepdim=True) + 1e-20)
    quefrencies = torch.fft.fftfreq(network.N_FFT, 1 / network.N_FFT, device=power.device)
    lifter = torch.sigmoid((ENVELOPE_QUEFRENCY - quefrencies.abs()) / 2)
    envelope = torch.fft.rfft(torch.fft.irfft(log_power) * lifter).real
    knots = torch.randn(batch_size, 2, 3, device=power.device)
    contour = functional.interpolate(knots[:, :1], frame_count, mode="linear", align_corners=True)
    factors = torch.exp(deviation * (0.6 * contour.mT + 0.8 * knots[:, 1:, :1]))
    positions = torch.arange(bin_count, device=power.device) / factors
    positions = (bin_count - 1.001) - (positions - (bin_count - 1.001)).abs()  # reflect at the top
    lower = positions.long().clamp(0, bin_count - 2)
    fine = log_power - envelope
    fine = torch.lerp(fine.gather(2, lower), fine.gather(2, lower + 1), positions - lower)
    return torch.exp(envelope + fine)


def mask_bands(features):
    """Replace up to 10 adjacent mel bands by their mean, in half of the rows."""
    bands = torch.arange(network.MEL_COUNT, device=features.device)
    start = augment.draw_uniform(features, 0, network.MEL_COUNT)
    is_masked = (bands >= start) & (bands < start + augment.draw_uniform(features, -10, 10))
    return torch.where(is_masked[:, None], features.mean((1, 2), keepdim=True), features)


def compute_whitening_matrix(covariance):
    """Return a partial whitening, which makes the cosine weigh what tells similar voices apart."""
    variances, axes = torch.linalg.eigh(covariance)
    return (
        axes * (variances / variances.mean() + WHITENING_SHRINKAGE) ** -WHITENING_EXPONENT @ axes.T
    )


def compute_equal_error_rate(similarities):
    """Return the equal error rate of a square matrix whose diagonal holds the target trials."""
    targets = np.sort(np.diag(similarities))
    nontargets = np.sort(similarities[~np.eye(len(targets), dtype=bool)])
    false_accepts = 1 - np.searchsorted(nontargets, targets) / len(nontargets)
    return float(np.maximum(false_accepts, np.arange(len(targets)) / len(targets)).min())


def train_embedding(pack_directory, output_directory, config_path=None):
    config = training.load_settings(EmbeddingTrainingConfig, config_path)
    training.run_training(
        lambda distributed: EmbeddingTask(pack_directory, config, distributed.device),
        config,
        output_directory,
        inputs={"corpus": training.compute_digest(read_index(pack_directory, "speech"))},
        outputs=[MODEL_NAME],
        log_callback=print,
    )


if __name__ == "__main__":
    train_embedding(*sys.argv[1:])
