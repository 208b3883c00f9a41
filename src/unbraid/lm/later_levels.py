"""The two ways to predict levels 2 and up, which the setting `stepwise` selects."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ..codec.api import BEAM
from ..codec.search import run_beam_search
from .inputs import END, Batch, Conditioning
from .model import SpeechModelConfig

if TYPE_CHECKING:
    from .network import SpeechNetwork

NEAREST_FRAME_WEIGHT = 0.8  # more raises speaker similarity, but lowers intelligibility

LevelDecoder = Callable[[Tensor, Conditioning, int], Tensor]
"""Maps codes (1, frames, levels), their conditioning and the prompt's frame count to the codes
(frames, levels - 1) after the prompt. Of those frames, the input has level 1 only."""


class LaterLevels(Protocol):
    """Owns the loss and the generation of levels 2 and up."""

    def count_classified_levels(self, level_count: int) -> int:
        """Return how many of `level_count` levels have logits, level 1 included."""

    def compute_losses(
        self, network: SpeechNetwork, conditioning: Conditioning, batch: Batch[Tensor]
    ) -> dict[str, Tensor]: ...

    def build_decoder(
        self, network: SpeechNetwork, prompt_codes: Tensor, prompt_conditioning: Conditioning
    ) -> LevelDecoder:
        """Return the decoder for a voice, given the codes and conditioning of its prompt."""


class StepwiseLevels:
    """Classifies each level in its own pass, given the levels before it, as in VALL-E."""

    def count_classified_levels(self, level_count: int) -> int:
        return level_count

    def compute_losses(
        self, network: SpeechNetwork, conditioning: Conditioning, batch: Batch[Tensor]
    ) -> dict[str, Tensor]:
        """Return the cross-entropy of a random level in training, or else the mean over all."""
        shape, level_count = (len(batch.codes),), network.config.levels
        if network.training:
            passes = [torch.randint(1, level_count, shape)]
        else:
            passes = [torch.full(shape, level) for level in range(1, level_count)]
        losses = [
            self.compute_level_loss(network, conditioning, batch, levels.to(network.device))
            for levels in passes
        ]
        return {"level": torch.stack(losses).mean()}

    def compute_level_loss(
        self,
        network: SpeechNetwork,
        conditioning: Conditioning,
        batch: Batch[Tensor],
        levels: Tensor,
    ) -> Tensor:
        """Return the cross-entropy of each example's entry of `levels`, which count from 0."""
        all_levels = torch.arange(network.config.levels, device=levels.device)
        is_visible = batch.is_prompt[..., None] | (all_levels < levels[:, None, None])
        loss_mask = _build_loss_mask(batch)
        hidden_states = network.compute_nar_hidden_states(batch.codes * is_visible, conditioning)
        losses = []
        for level in levels.unique().tolist():
            level_mask = loss_mask & (levels == level)[:, None]
            logits = network.compute_nar_logits(hidden_states[level_mask], level)
            targets = batch.codes[level_mask][:, level] - 1
            losses.append(F.cross_entropy(logits, targets, reduction="none"))
        return torch.cat(losses).mean()

    def build_decoder(
        self, network: SpeechNetwork, prompt_codes: Tensor, prompt_conditioning: Conditioning
    ) -> LevelDecoder:
        def decode_levels(codes: Tensor, conditioning: Conditioning, start: int) -> Tensor:
            codes = codes.clone()
            for level in range(1, network.config.levels):
                hidden_states = network.compute_nar_hidden_states(codes, conditioning)[0, start:]
                logits = network.compute_nar_logits(hidden_states, level)
                codes[0, start:, level] = 1 + logits.argmax(1)
            return codes[0, start:, 1:]

        return decode_levels


class RegressedLevels:
    """Predicts the residual, which is the sum of the later levels' codewords, in one pass."""

    def count_classified_levels(self, level_count: int) -> int:
        return 1

    def compute_losses(
        self, network: SpeechNetwork, conditioning: Conditioning, batch: Batch[Tensor]
    ) -> dict[str, Tensor]:
        visible_codes = batch.codes * batch.is_prompt[..., None]
        visible_codes[..., 0] = batch.codes[..., 0]
        loss_mask = _build_loss_mask(batch)
        predicted = network.predict_residual(visible_codes, conditioning)[1][loss_mask]
        target = network.sum_codewords((batch.codes - visible_codes)[loss_mask])
        return {"residual": F.mse_loss(predicted.float(), target[:, : network.residual_size])}

    def build_decoder(
        self, network: SpeechNetwork, prompt_codes: Tensor, prompt_conditioning: Conditioning
    ) -> LevelDecoder:
        """The network's errors on the prompt characterize the voice, and correct new frames."""
        first_level = F.pad(prompt_codes[..., :1], (0, network.config.levels - 1))
        prompt_states, predicted = network.predict_residual(first_level, prompt_conditioning)
        target = network.sum_codewords(prompt_codes - first_level)[..., : network.residual_size]
        prompt_errors = (target - predicted)[0]

        def decode_levels(codes: Tensor, conditioning: Conditioning, start: int) -> Tensor:
            hidden_states, residual = network.predict_residual(codes, conditioning)
            errors = predict_from_nearest(prompt_states[0], prompt_errors, hidden_states[0, start:])
            residual = residual[0, start:] + errors
            return run_beam_search(residual, network.get_later_codebooks(), BEAM).codes[:, -1]

        return decode_levels


def select_later_levels(config: SpeechModelConfig) -> LaterLevels:
    return StepwiseLevels() if config.stepwise else RegressedLevels()


def predict_from_nearest(inputs: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    """Return the mean of `targets`, moved towards the target of each query's nearest input.

    The distance moved is proportional to the cosine similarity of the centred rows. One neighbour
    keeps the fine structure of the voice, which an average over several would smooth away.
    """
    keys, queries = (F.normalize(rows - inputs.mean(0), dim=1) for rows in (inputs, queries))
    similarities, indices = (queries @ keys.T).max(1)
    return targets.mean(0).lerp(targets[indices], NEAREST_FRAME_WEIGHT * similarities[:, None])


def _build_loss_mask(batch: Batch[Tensor]) -> Tensor:
    return (batch.codes[..., 0] != END) & ~batch.is_prompt
