"""SESLM's network. Tokens are embedded as their codewords, so similar sounds share parameters."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..codec.model import Model as CodecModel
from .inputs import END, Batch, Conditioning, to_batch_tensor
from .later_levels import select_later_levels
from .model import SpeechModelConfig
from .phonemes import EMBEDDING_COUNTS
from .text_conditioning import select_text_conditioning
from .transformer import KVCache, Transformer

SPEAKER_DROPOUT = 0.3  # prevents memorization of the few training speakers

_STORED_NAMES = {
    "phoneme_embeddings": "symbols",
    "text_encoder": "reader",
    "speaker_projection": "voice",
    "timbre_weights": "timbre",
    "prosody_head": "prosody",
    "boundary_projection": "edges",
    "frame_projection": "cue",
    "ar_input": "first_in",
    "ar_transformer": "first",
    "ar_output": "first_out",
    "eos_head": "end",
    "nar_input": "rest_in",
    "nar_transformer": "rest",
    "nar_output": "rest_out",
    "depth_embedding": "known",
    "logit_biases": "biases",
    "qkv_projection": "attend",
    "output_projection": "merge",
    "feedforward_norm": "feed_norm",
    "up_projection": "widen",
    "down_projection": "narrow",
}
"""The name of each attribute in `state_dict`, and so in model files and checkpoints."""


class SpeechNetwork(nn.Module):
    """An autoregressive (AR) model of level 1, and a non-autoregressive (NAR) one of the rest.

    Checkpoints index the optimizers' state by the order in which parameters are registered.
    """

    codewords: Tensor
    feature_scales: Tensor
    codeword_keys: Tensor

    def __init__(self, config: SpeechModelConfig, codec: CodecModel, dropout: float = 0.0) -> None:
        super().__init__()
        self.config, self.frame_rate = config, codec.frame_rate
        self.vocabulary_sizes = codec.vocabulary_sizes[: config.levels]
        codebooks = [torch.tensor(codec.tensors[f"codebook.{n}"]) for n in range(config.levels)]
        feature_count, self.residual_size = codebooks[0].shape[1], codebooks[1].shape[1]
        self._register_codewords(codebooks)
        width, conditioning_class = config.width, select_text_conditioning(config)
        self.later_levels = select_later_levels(config)

        def build_transformer(layer_count: int, *, causal: bool) -> Transformer:
            local = conditioning_class.has_durations
            return Transformer(config, layer_count, causal=causal, local=local, dropout=dropout)

        self.phoneme_embeddings = nn.ModuleList(nn.Embedding(n, width) for n in EMBEDDING_COUNTS)
        self.text_encoder = build_transformer(config.text_layers, causal=False)
        self.speaker_projection = nn.Linear(2 * feature_count, width)
        self.speaker_dropout = nn.Dropout(SPEAKER_DROPOUT)
        self.timbre_weights = nn.Parameter(torch.full((2, self.residual_size), 0.1))
        self.text_conditioning = conditioning_class(width)
        self.ar_input = nn.Linear(feature_count, width)
        self.nar_input = nn.Linear(feature_count, width)
        self.ar_transformer = build_transformer(config.first_layers, causal=True)
        self.nar_transformer = build_transformer(config.rest_layers, causal=False)
        self.depth_embedding = nn.Embedding(config.levels + 1, width)
        self.ar_output, self.eos_head = nn.Linear(width, feature_count), nn.Linear(width, 1)
        self.nar_output = nn.Linear(width, self.residual_size)
        level_count = self.later_levels.count_classified_levels(config.levels)
        self.logit_biases = nn.Parameter(torch.zeros(level_count, max(self.vocabulary_sizes)))
        for embedding in (*self.phoneme_embeddings, self.depth_embedding):
            nn.init.normal_(embedding.weight, std=0.5)
        self.register_state_dict_post_hook(_rename_to_stored_keys)
        self.register_load_state_dict_pre_hook(_rename_from_stored_keys)

    @property
    def device(self) -> torch.device:
        return self.codewords.device

    def compute_losses(
        self, batch: Batch[Tensor], mask_probability: float = 0.0
    ) -> dict[str, Tensor]:
        """Return the losses. Level 1's previous tokens are masked with `mask_probability`."""
        text, conditioning = self.encode_batch(batch)
        return self.text_conditioning.compute_losses(
            self, text, conditioning, batch, mask_probability
        ) | self.later_levels.compute_losses(self, conditioning, batch)

    def encode_batch(self, batch: Batch[Tensor]) -> tuple[Tensor, Conditioning]:
        """Return the encoded text of `batch`, and its conditioning with a padding mask."""
        has_phoneme, has_frame = batch.durations > 0, batch.codes[..., 0] != END
        text = self._encode_text(batch.phonemes, has_phoneme)
        prompt_codes = batch.codes * batch.is_prompt[..., None]
        conditioning = self.build_conditioning(
            text, batch.timeline, prompt_codes, batch.voiced_fractions
        )
        has_prefix = has_phoneme[:, : conditioning.text_prefix.shape[1]]
        return text, conditioning._replace(attention_mask=torch.cat([has_prefix, has_frame], 1))

    def encode_phonemes(self, phonemes: np.ndarray) -> Tensor:
        """Map one text's (phonemes, 3) to (1, phonemes, width)."""
        return self._encode_text(to_batch_tensor(phonemes, self.device))

    def build_conditioning(
        self, text: Tensor, timeline: Tensor, prompt_codes: Tensor, voiced_fractions: Tensor
    ) -> Conditioning:
        """Return the conditioning, with the prompt's mean voiced and unvoiced features."""
        weights = torch.stack([voiced_fractions, 1 - voiced_fractions], dim=1)
        weights = weights * (prompt_codes[:, None, :, 0] != END)
        means = (weights / (1 + weights.sum(2, keepdim=True))) @ self.sum_codewords(prompt_codes)
        speaker_features = self.speaker_dropout(2 * means / self.feature_scales).flatten(1)
        speaker_embedding = self.speaker_projection(speaker_features)[:, None, None]
        timbre = (self.timbre_weights * means[..., : self.residual_size]).sum(1, keepdim=True)
        text_prefix, frame_conditioning = self.text_conditioning(text, timeline)
        return Conditioning(text_prefix, frame_conditioning + speaker_embedding, timbre)

    def compute_ar_logits(
        self, previous_tokens: Tensor, conditioning: Conditioning, cache: KVCache | None = None
    ) -> Tensor:
        """Return level 1's logits, given the token before each frame (batch, frames).

        With a `cache`, these frames follow those that it holds.
        """
        prefix, frame_count = conditioning.text_prefix, previous_tokens.shape[1]
        start = cache.length - prefix.shape[1] if cache and cache.length else 0
        inputs = self.ar_input(self.codewords[0][previous_tokens] / self.feature_scales)
        inputs = inputs + conditioning.frame_conditioning[:, start : start + frame_count, 0]
        inputs = inputs if start else torch.cat([prefix, inputs], dim=1)
        hidden_states = self.ar_transformer(inputs.float(), conditioning.attention_mask, cache)
        hidden_states = hidden_states[:, -frame_count:]
        logits = self._score_codewords(self.ar_output(hidden_states), 0)
        return torch.cat([self.eos_head(hidden_states), logits], dim=2)

    def compute_nar_hidden_states(self, codes: Tensor, conditioning: Conditioning) -> Tensor:
        """Map (batch, frames, levels), with END at masked levels, to (batch, frames, width)."""
        prefix = conditioning.text_prefix
        inputs = self.nar_input(self.sum_codewords(codes) / self.feature_scales)
        inputs = inputs + conditioning.frame_conditioning[:, : codes.shape[1], 1]
        inputs = torch.cat([prefix, inputs + self.depth_embedding((codes != END).sum(2))], dim=1)
        hidden_states = self.nar_transformer(inputs.float(), conditioning.attention_mask)
        return hidden_states[:, prefix.shape[1] :]

    def compute_nar_logits(self, hidden_states: Tensor, level: int) -> Tensor:
        """Return the logits of `level`, which counts from 0. Column n is token n + 1."""
        return self._score_codewords(self.nar_output(hidden_states), level)

    def predict_residual(self, codes: Tensor, conditioning: Conditioning) -> tuple[Tensor, Tensor]:
        """Return the NAR hidden states, and the predicted sum of the masked levels' codewords."""
        hidden_states = self.compute_nar_hidden_states(codes, conditioning)
        residual = self.nar_output(hidden_states) * self.feature_scales[: self.residual_size] / 2
        return hidden_states, residual + conditioning.timbre

    def sum_codewords(self, codes: Tensor) -> Tensor:
        """Map (..., frames, levels) to the sum of their codewords, (..., frames, features)."""
        offsets = self.codewords.shape[1] * torch.arange(codes.shape[-1], device=codes.device)
        rows = (codes + offsets).flatten(0, -2)
        sums = F.embedding_bag(rows, self.codewords.flatten(0, 1), mode="sum")
        return sums.unflatten(0, codes.shape[:-1])

    def get_later_codebooks(self) -> list[Tensor]:
        """Return the codebooks of levels 2 and up, in the units of `predict_residual`."""
        pairs = zip(self.codewords[1:], self.vocabulary_sizes[1:], strict=True)
        return [codewords[1:size, : self.residual_size] for codewords, size in pairs]

    def _encode_text(self, phonemes: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        pairs = zip(self.phoneme_embeddings, phonemes.unbind(-1), strict=True)
        embeddings = torch.stack([embedding(indices) for embedding, indices in pairs]).sum(0)
        return self.text_encoder(
            self.text_conditioning.add_text_positions(embeddings), attention_mask
        )

    def _score_codewords(self, queries: Tensor, level: int) -> Tensor:
        size = self.vocabulary_sizes[level]
        keys = self.codeword_keys[level, 1:size, : queries.shape[-1]]
        return F.linear(queries, keys, self.logit_biases[level, 1:size])

    def _register_codewords(self, codebooks: list[Tensor]) -> None:
        feature_count = codebooks[0].shape[1]
        codewords = torch.zeros(len(codebooks), max(self.vocabulary_sizes), feature_count)
        variances = torch.full((feature_count,), 1e-12)
        for level, codebook in enumerate(codebooks):
            codewords[level, 1 : 1 + len(codebook), : codebook.shape[1]] = codebook
            variances[: codebook.shape[1]] += codebook.float().square().mean(0)
        scale = variances[: self.residual_size].mean().sqrt()
        # Partial whitening: dividing by variance ** 0.25 instead of ** 0.5 boosts low-variance
        # dimensions without amplifying their noise fully.
        self.register_buffer("feature_scales", (variances / scale**2) ** 0.25, persistent=False)
        self.register_buffer("codewords", codewords / scale, persistent=False)
        keys = self.codewords / self.feature_scales
        mean_norms = keys.norm(dim=2).sum(1) / (torch.tensor(self.vocabulary_sizes) - 1)
        self.register_buffer(
            "codeword_keys", 2 * keys / mean_norms[:, None, None], persistent=False
        )


def _list_key_pairs(network: nn.Module) -> list[tuple[str, str]]:
    """Return the attribute path and the stored key of each parameter of `network`."""
    return [
        (path, ".".join(_STORED_NAMES.get(name, name) for name in names))
        for path, _ in network.named_parameters()
        for names in [path.removeprefix("text_conditioning.").split(".")]
    ]


def _rename_to_stored_keys(network: nn.Module, state: dict, prefix: str, *_: Any) -> None:
    for path, stored_key in _list_key_pairs(network):
        state[prefix + stored_key] = state.pop(prefix + path)


def _rename_from_stored_keys(network: nn.Module, state: dict, prefix: str, *_: Any) -> None:
    for path, stored_key in _list_key_pairs(network):
        if prefix + stored_key in state:
            state[prefix + path] = state.pop(prefix + stored_key)
