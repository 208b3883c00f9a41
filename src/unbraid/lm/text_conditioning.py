"""The two ways in which frames depend on the text, which the setting `aligned` selects."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UnbraidError
from .acoustics import FEATURE_FRAME_RATE, compute_median_log_f0, interpolate_log_f0
from .clips import Clip
from .inputs import END, Batch, Conditioning
from .model import SpeechModelConfig
from .phonemes import PAUSE
from .prosody import GenerationConfig, Prosody, plan_prosody
from .sentences import Ending
from .timeline import SLOT_COUNT, TYPICAL_PHONEME_DURATION, UNKNOWN_PHONEME, build_timeline
from .transformer import build_positional_encoding

if TYPE_CHECKING:
    from .network import SpeechNetwork

F0_BAND_COUNT, F0_RANGE_OCTAVES = 24, 3
TEXTLESS_PROMPT_PROBABILITY = 0.25
UNALIGNED_PHONEME_RANGE_S = 0.03, 0.2  # bounds on the mean duration of a sentence's phonemes


class SentencePlan(NamedTuple):
    text: Tensor
    """(1, phonemes, width): the encoded text of the sentence and the prompt."""
    timeline: np.ndarray
    """Of the prompt, followed by the longest permitted output."""
    min_frame_count: int


class TextConditioning(nn.Module, ABC):
    """Conditions the frames on the text, and owns the loss and the length of level 1."""

    has_durations: ClassVar[bool]
    """Whether frames know their phonemes, so that an aligner and local attention are needed."""

    def __init__(self, width: int) -> None:
        super().__init__()

    def add_text_positions(self, embeddings: Tensor) -> Tensor:
        return embeddings

    @abstractmethod
    def forward(self, text: Tensor, timeline: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `text_prefix` and the `frame_conditioning` of a `Conditioning`."""

    def prepare_example(
        self, example: Batch[np.ndarray], clip: Clip, rng: np.random.Generator
    ) -> Batch[np.ndarray]:
        """Return the training `example` of `clip`, with this variant's targets and augmentation."""
        return example

    @abstractmethod
    def compute_losses(
        self,
        network: SpeechNetwork,
        text: Tensor,
        conditioning: Conditioning,
        batch: Batch[Tensor],
        mask_probability: float,
    ) -> dict[str, Tensor]:
        """Return the losses. Level 1's previous tokens are masked with `mask_probability`."""

    def validate_config(self, config: GenerationConfig) -> None:
        """Raise `UnbraidError` if this variant cannot generate with `config`."""

    @abstractmethod
    def plan_sentence(
        self,
        network: SpeechNetwork,
        prompt: Clip,
        phonemes: np.ndarray,
        ending: Ending,
        config: GenerationConfig,
    ) -> SentencePlan:
        """Return the inputs for generating `phonemes` as a continuation of `prompt`."""


class AlignedConditioning(TextConditioning):
    """Each frame is given its phonemes and F0, which a prosody head predicts for new text."""

    has_durations = True

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.prosody_head = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 2))
        self.boundary_projection = nn.Linear(width, width)
        self.frame_projection = nn.Linear(SLOT_COUNT * (width // 2 + 1 + F0_BAND_COUNT), 2 * width)

    def forward(self, text: Tensor, timeline: Tensor) -> tuple[Tensor, Tensor]:
        phoneme_indices, fractions, log_durations, log_f0 = timeline[..., None].unbind(3)
        batch_size, phoneme_count, width = text.shape
        # Slots interpolate between a phoneme's start and end vectors. The last pair is zero.
        boundaries = F.pad(self.boundary_projection(text).view(-1, width // 2), (0, 0, 0, 2))
        offsets = phoneme_count * torch.arange(batch_size, device=text.device)[:, None, None, None]
        is_unknown = phoneme_indices == UNKNOWN_PHONEME
        rows = torch.where(is_unknown, batch_size * phoneme_count, offsets + phoneme_indices.long())
        starts, ends = (F.embedding(2 * rows[..., 0] + side, boundaries) for side in (0, 1))
        vectors = starts.lerp(ends, fractions.to(boundaries))
        bands = torch.arange(F0_BAND_COUNT, device=text.device)
        f0_bands = 2 * (-((log_f0 * F0_BAND_COUNT / F0_RANGE_OCTAVES - bands) ** 2) / 2).exp()
        slots = torch.cat([vectors, log_durations.to(vectors), f0_bands.to(vectors)], dim=3)
        return text[:, :0], self.frame_projection(slots.flatten(2)).unflatten(2, (2, -1))

    def predict_prosody(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """Return each phoneme's duration in feature frames, and its relative F0 in octaves."""
        log_durations, relative_log_f0 = self.prosody_head(text).float().unbind(-1)
        return TYPICAL_PHONEME_DURATION * log_durations.exp(), relative_log_f0

    def prepare_example(
        self, example: Batch[np.ndarray], clip: Clip, rng: np.random.Generator
    ) -> Batch[np.ndarray]:
        durations, prompt_length = clip.durations.astype(int), int(example.is_prompt.sum())
        sums = np.add.reduceat(interpolate_log_f0(clip.f0_hz), durations.cumsum() - durations)
        # Half of the prompts are the utterance's end, so that its beginning is a target too.
        shift = prompt_length * (rng.random() < 0.5)
        timeline = np.roll(example.timeline, shift, 0)
        if rng.random() < TEXTLESS_PROMPT_PROBABILITY:
            timeline[:prompt_length, :, :3] = UNKNOWN_PHONEME, 0, 0
        return example._replace(
            durations=durations.astype("f4"),
            relative_log_f0=(sums / durations - compute_median_log_f0(clip.f0_hz)).astype("f4"),
            codes=np.roll(example.codes, shift, 0),
            timeline=timeline,
            voiced_fractions=np.roll(example.voiced_fractions, shift),
        )

    def compute_losses(
        self,
        network: SpeechNetwork,
        text: Tensor,
        conditioning: Conditioning,
        batch: Batch[Tensor],
        mask_probability: float,
    ) -> dict[str, Tensor]:
        unmasked = conditioning._replace(attention_mask=None)  # causality hides the padding
        is_target = batch.codes[..., 0] != END
        return {
            "first": _compute_ar_loss(network, unmasked, batch, is_target, mask_probability),
            "prosody": self._compute_prosody_loss(text, batch),
        }

    def plan_sentence(
        self,
        network: SpeechNetwork,
        prompt: Clip,
        phonemes: np.ndarray,
        ending: Ending,
        config: GenerationConfig,
    ) -> SentencePlan:
        text = network.encode_phonemes(phonemes)
        durations, log_f0 = (part[0].cpu().numpy() for part in self.predict_prosody(text))
        prosody = plan_prosody(phonemes, durations, log_f0, ending, config)
        return self.plan_from_prosody(network, prompt, text, prosody)

    def plan_from_prosody(
        self, network: SpeechNetwork, prompt: Clip, text: Tensor, prosody: Prosody
    ) -> SentencePlan:
        """Return the plan for the encoded `text` of a sentence whose `prosody` is decided."""
        frame_count = math.ceil(prosody.durations.sum() / FEATURE_FRAME_RATE * network.frame_rate)
        log_f0 = prosody.relative_log_f0 + compute_median_log_f0(prompt.f0_hz)
        timeline = build_timeline(prosody.durations, log_f0, frame_count, network.frame_rate)
        prompt_timeline = prompt.build_timeline(network.frame_rate)
        if len(prompt.phonemes):
            prompt_timeline[..., 0] += text.shape[1]
            text = torch.cat([text, network.encode_phonemes(prompt.phonemes)], dim=1)
        return SentencePlan(text, np.concatenate([prompt_timeline, timeline]), frame_count)

    def _compute_prosody_loss(self, text: Tensor, batch: Batch[Tensor]) -> Tensor:
        """Return the gamma deviance of the durations plus the squared error of the log F0."""
        has_phoneme = batch.durations > 0
        durations, relative_log_f0 = self.predict_prosody(text[has_phoneme])
        ratios = batch.durations[has_phoneme] / durations
        is_spoken = batch.phonemes[has_phoneme][:, 0] != PAUSE
        f0_errors = is_spoken * (relative_log_f0 - batch.relative_log_f0[has_phoneme]) ** 2
        return (ratios - ratios.log() - 1 + 2 * f0_errors).mean()


class PrefixConditioning(TextConditioning):
    """Frames attend to the text as a prefix, and level 1 ends with a token, as in VALL-E."""

    has_durations = False

    def add_text_positions(self, embeddings: Tensor) -> Tensor:
        _, phoneme_count, width = embeddings.shape
        return embeddings + build_positional_encoding(phoneme_count, width, embeddings.device)

    def forward(self, text: Tensor, timeline: Tensor) -> tuple[Tensor, Tensor]:
        positions = build_positional_encoding(timeline.shape[1], text.shape[2], text.device)
        return text, positions[:, None].expand(-1, 2, -1)

    def compute_losses(
        self,
        network: SpeechNetwork,
        text: Tensor,
        conditioning: Conditioning,
        batch: Batch[Tensor],
        mask_probability: float,
    ) -> dict[str, Tensor]:
        is_target = F.pad(batch.codes[..., 0] != END, (1, -1))  # the first END is a target too
        return {
            "first": _compute_ar_loss(network, conditioning, batch, is_target, mask_probability)
        }

    def validate_config(self, config: GenerationConfig) -> None:
        if config.speed != 1:
            raise UnbraidError(
                f"`speed={config.speed}` requires predicted durations, but the model was trained "
                "with network.aligned=false; use `speed=1`."
            )

    def plan_sentence(
        self,
        network: SpeechNetwork,
        prompt: Clip,
        phonemes: np.ndarray,
        ending: Ending,
        config: GenerationConfig,
    ) -> SentencePlan:
        text = network.encode_phonemes(np.concatenate([prompt.phonemes[:-1], phonemes]))
        min_frame_count, max_frame_count = (
            math.ceil(duration_s * len(phonemes) * network.frame_rate)
            for duration_s in UNALIGNED_PHONEME_RANGE_S
        )
        padding = (0, max_frame_count), (0, 0), (0, 0)
        timeline = np.pad(prompt.build_timeline(network.frame_rate), padding)
        return SentencePlan(text, timeline, min_frame_count)


def select_text_conditioning(config: SpeechModelConfig) -> type[TextConditioning]:
    return AlignedConditioning if config.aligned else PrefixConditioning


def _compute_ar_loss(
    network: SpeechNetwork,
    conditioning: Conditioning,
    batch: Batch[Tensor],
    is_target: Tensor,
    mask_probability: float,
) -> Tensor:
    """Return the cross-entropy of level 1, at the frames of `is_target` after the prompt."""
    tokens = batch.codes[..., 0]
    is_visible = torch.rand(tokens.shape, device=tokens.device) >= mask_probability
    logits = network.compute_ar_logits(F.pad(tokens, (1, -1), value=END) * is_visible, conditioning)
    loss_mask = is_target & ~batch.is_prompt
    return F.cross_entropy(logits[loss_mask], tokens[loss_mask])
