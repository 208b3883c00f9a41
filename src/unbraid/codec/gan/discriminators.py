"""The multi-scale (MelGAN), multi-period (HiFi-GAN) and multi-scale STFT (EnCodec) discriminators.

Each is a stack of convolutions over a 2-D view of the signal. At 32 filters they have those papers'
layers, with HiFi-GAN's and EnCodec's widths.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from .settings import DiscriminatorConfig
from .spectra import Signal

NEGATIVE_SLOPE = 0.2

Pair = tuple[int, int]


class AdversarialLosses(NamedTuple):
    adversarial: Tensor
    features: Tensor
    """The feature matching loss, which the generator minimizes together with `adversarial`."""
    discriminators: Tensor


class Discriminator(nn.Module):
    def __init__(
        self, input_transform: Callable[[Signal], Tensor], layers: Iterable[nn.Conv2d]
    ) -> None:
        super().__init__()
        self.input_transform, self.layers = input_transform, nn.ModuleList(map(weight_norm, layers))

    def forward(self, signal: Signal) -> list[Tensor]:
        """Return each layer's output. The last is high where the signal is classified as real."""
        x, outputs = self.input_transform(signal), []
        for layer in self.layers[:-1]:
            x = F.leaky_relu(layer(x).contiguous(memory_format=torch.channels_last), NEGATIVE_SLOPE)
            outputs.append(x)
        return [*outputs, self.layers[-1](x).float()]


class DiscriminatorEnsemble(nn.ModuleList):
    """The multi-scale, multi-period and STFT discriminators that `settings` enables."""

    def __init__(self, settings: DiscriminatorConfig) -> None:
        super().__init__(
            [
                _build_scale_discriminator(2**scale, settings.filters)
                for scale in range(settings.scales)
            ]
            + [_build_period_discriminator(period, settings.filters) for period in settings.periods]
            + [_build_stft_discriminator(n_fft, settings.filters) for n_fft in settings.windows]
        )

    def forward(self, fake: Signal, real: Signal) -> AdversarialLosses:
        """Return both sides' hinge losses and the feature loss, from one pass over each signal."""
        adversarial, features, discriminator_losses = [], [], []
        for discriminator in self:
            *fake_features, fake_score = discriminator(fake)
            *real_features, real_score = discriminator(real)
            adversarial.append(F.relu(1 - fake_score).mean())
            discriminator_losses.append(
                F.relu(1 - real_score).mean() + F.relu(1 + fake_score).mean()
            )
            pairs = zip(fake_features, real_features, strict=True)
            features += [
                (predicted - target.detach()).abs().mean().float() for predicted, target in pairs
            ]
        return AdversarialLosses(
            *(torch.stack(terms).mean() for terms in (adversarial, features, discriminator_losses))
        )


def _build_scale_discriminator(factor: int, filters: int) -> Discriminator:
    def input_transform(signal: Signal) -> Tensor:
        audio = signal.audio[:, None]
        for _ in range(factor.bit_length() - 1):
            audio = F.avg_pool1d(audio, 4, 2, padding=1)
        return audio[:, :, None]

    widths = [filters // 2, 2 * filters, 8 * filters, 32 * filters, 32 * filters]
    strided = [
        _build_conv(
            input_size,
            outputs,
            (1, 41),
            stride=4,
            groups=math.gcd(input_size, max(1, input_size // 4)),
        )
        for input_size, outputs in itertools.pairwise(widths)
    ]
    final_layers = _build_conv(widths[-1], widths[-1], (1, 5)), _build_conv(widths[-1], 1, (1, 3))
    return Discriminator(
        input_transform, [_build_conv(1, widths[0], (1, 15)), *strided, *final_layers]
    )


def _build_period_discriminator(period: int, filters: int) -> Discriminator:
    def input_transform(signal: Signal) -> Tensor:
        audio = F.pad(signal.audio, (0, -signal.audio.shape[1] % period))
        return audio.unflatten(1, (1, -1, period)).mT

    widths = [1, filters, 4 * filters, 16 * filters, 32 * filters]
    strided = [_build_conv(*pair, (1, 5), stride=3) for pair in itertools.pairwise(widths)]
    final_layers = _build_conv(widths[-1], widths[-1], (1, 5)), _build_conv(widths[-1], 1, (1, 3))
    return Discriminator(input_transform, [*strided, *final_layers])


def _build_stft_discriminator(n_fft: int, filters: int) -> Discriminator:
    def input_transform(signal: Signal) -> Tensor:
        hann_norm = math.sqrt(3 * n_fft / 8)
        return torch.view_as_real(signal.compute_stft(n_fft)).permute(0, 3, 1, 2) / hann_norm

    build_inner_conv = partial(_build_conv, filters, filters)
    strided = [build_inner_conv((3, 9), stride=2, dilation=dilation) for dilation in (1, 2, 4)]
    final_layers = build_inner_conv((3, 3)), _build_conv(filters, 1, (3, 3))
    return Discriminator(
        input_transform, [_build_conv(2, filters, (3, 9)), *strided, *final_layers]
    )


def _build_conv(
    input_size: int, outputs: int, kernel: Pair, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2d:
    """Build a convolution that is dilated along its height and strided along its width."""
    padding = kernel[0] // 2 * dilation, kernel[1] // 2
    conv = nn.Conv2d(
        input_size, outputs, kernel, (1, stride), padding, (dilation, 1), groups, False
    )
    # PyTorch's default initialization attenuates the signal in each layer, which slows training.
    nn.init.kaiming_normal_(conv.weight, NEGATIVE_SLOPE)
    conv.bias = nn.Parameter(torch.zeros(outputs))
    return conv
