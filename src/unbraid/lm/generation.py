"""Generation of one sentence's tokens from its phonemes, as a continuation of a prompt."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .clips import Clip
from .inputs import END, Conditioning, to_batch_tensor
from .network import SpeechNetwork
from .phonemes import phonemize_words
from .prosody import GenerationConfig
from .sentences import Sentence
from .text_conditioning import SentencePlan
from .transformer import KVCache

MAX_LOOP_S, MAX_LOOP_PERIOD_S = 2.0, 0.5
DRAFT_LENGTH = 15  # in frames; it affects the speed of sampling, but not the tokens


class Generator:
    """Generates sentences in the voice of `prompt`. No sentence depends on an earlier one."""

    @torch.inference_mode()
    def __init__(self, network: SpeechNetwork, prompt: Clip, config: GenerationConfig) -> None:
        network.text_conditioning.validate_config(config)
        self._network, self._prompt, self._config = network, prompt, config
        self._prompt_length = prompt.codes.shape[2]
        self._prompt_codes = self._to_tensor(prompt.codes[0].T)
        # A prompt without a transcript gets a lone pause as its text, to which no frame refers.
        phonemes = prompt.phonemes if len(prompt.phonemes) else phonemize_words([])
        conditioning = self.build_conditioning(
            network.encode_phonemes(phonemes), prompt.build_timeline(network.frame_rate)
        )
        self._decode_levels = network.later_levels.build_decoder(
            network, self._prompt_codes, conditioning
        )

    @torch.inference_mode()
    def generate_codes(self, sentence: Sentence, rng: np.random.Generator) -> np.ndarray:
        """Return the (levels, frames) codes of `sentence`."""
        plan = self.plan_sentence(sentence)
        conditioning = self.build_conditioning(plan.text, plan.timeline)
        first_level = self.sample_first_level(conditioning, plan.min_frame_count, rng)
        return self.add_later_levels(first_level, conditioning)

    def plan_sentence(self, sentence: Sentence) -> SentencePlan:
        phonemes = phonemize_words(sentence.words)
        return self._network.text_conditioning.plan_sentence(
            self._network, self._prompt, phonemes, sentence.ending, self._config
        )

    def build_conditioning(self, text: Tensor, timeline: np.ndarray) -> Conditioning:
        """Return the conditioning for a `timeline` that starts with the prompt."""
        voiced_fractions = self._prompt.compute_voiced_fractions(self._network.frame_rate)
        return self._network.build_conditioning(
            text, self._to_tensor(timeline), self._prompt_codes, self._to_tensor(voiced_fractions)
        )

    def sample_first_level(
        self, conditioning: Conditioning, min_frame_count: int, rng: np.random.Generator
    ) -> list[int]:
        """Sample level 1 by speculative decoding, with the same result as frame-by-frame sampling.

        With the Gumbel noise drawn first, each token is a function of the earlier ones. Each step
        also scores draft tokens for later frames, accepts those that match, and redrafts the rest.
        """
        network, total_length = self._network, conditioning.frame_conditioning.shape[1]
        max_frame_count = total_length - self._prompt_length
        noise = rng.gumbel(size=(max_frame_count, network.vocabulary_sizes[0]))
        noise *= self._config.temperature
        noise[:min_frame_count, END] = -np.inf
        cache = KVCache(conditioning.text_prefix.shape[1] + total_length)
        uncached_tokens = [END, *self._prompt.codes[0, 0].tolist()]
        draft_tokens = [END] * max_frame_count
        tokens: list[int] = []
        while (start := len(tokens)) < max_frame_count:
            draft = draft_tokens[start : min(start + DRAFT_LENGTH, max_frame_count - 1)]
            positions = slice(start, start + len(draft) + 1)
            inputs = self._to_tensor(np.array(uncached_tokens + draft))
            logits = network.compute_ar_logits(inputs, conditioning, cache)
            scores = logits[0, len(uncached_tokens) - 1 :].cpu().numpy() + noise[positions]
            for row, draft_token in zip(scores, [*draft, None], strict=True):
                row[find_looping_tokens(tokens, network.frame_rate)] = -np.inf
                if (token := int(row.argmax())) == END:
                    return tokens
                tokens.append(token)
                if token != draft_token:
                    break
            cache.length -= positions.stop - len(tokens)
            uncached_tokens, draft_tokens[positions] = tokens[-1:], scores.argmax(1).tolist()
        return tokens

    def add_later_levels(self, first_level: list[int], conditioning: Conditioning) -> np.ndarray:
        """Return the (levels, frames) codes whose level 1 is `first_level`."""
        start = self._prompt_length
        codes = F.pad(self._prompt_codes, (0, 0, 0, len(first_level)))
        codes[:, start:, 0] = self._to_tensor(np.array(first_level))
        codes[0, start:, 1:] = self._decode_levels(codes, conditioning, start)
        return codes[0, start:].T.int().cpu().numpy()

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return to_batch_tensor(array, self._network.device)


def find_looping_tokens(tokens: list[int], frame_rate: float) -> list[int]:
    """Return the tokens that would continue a cycle that has already lasted MAX_LOOP_S."""
    window_length = round(MAX_LOOP_S * frame_rate)
    if len(window := tokens[-window_length:]) < window_length:
        return []
    periods = range(1, 1 + round(MAX_LOOP_PERIOD_S * frame_rate))
    return [window[-period] for period in periods if window[period:] == window[:-period]]
