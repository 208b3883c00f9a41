"""`Speaker`, which combines the speech model, its codec, and the denoiser for prompts."""

import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from . import progress
from .audio import Recording, iter_chunks, join, write_blocks
from .errors import UnbraidError, require_extra
from .files import PathLike
from .samples import TALKERS

with require_extra("codec"):
    import torch

    from .codec import Model as CodecModel
    from .codec.api import Codec
    from .lm.aligner import Aligner
    from .lm.bandwidth import extend_bandwidth
    from .lm.clips import Clip
    from .lm.generation import Generator
    from .lm.model import SpeechModel
    from .lm.network import SpeechNetwork
    from .lm.prompts import build_prompt
    from .lm.pronunciations import LexiconSource, UserLexicon
    from .lm.prosody import GenerationConfig
    from .lm.text_normalization import iter_sentences, normalize_text, phonemize_text

SYNTHETIC_SPEECH_COMMENT = "Synthetic speech, generated from text by unbraid (SESLM)."
# The decoder caches kernels for each chunk size, so chunks have a fixed size where possible.
CHUNK_FRAMES, STREAM_CHUNK_FRAMES = 128, 8
HEADROOM_DB = 7  # at the codec's standard loudness, peaks would clip


class Speaker:
    """Speaks English text in the voice of a prompt. A voice needs its owner's consent."""

    def __init__(
        self, model: SpeechModel, codec: Codec, lexicon: UserLexicon | None = None
    ) -> None:
        _validate_codec(model, codec.model)
        self.model, self.codec, self.rate, self.lexicon = model, codec, codec.rate, lexicon
        try:
            with torch.random.fork_rng([]):
                self.network = SpeechNetwork(model.config, codec.model)
            self.network.load_state_dict({k: torch.tensor(v) for k, v in model.weights.items()})
            has_aligner = self.network.text_conditioning.has_durations
            self._aligner = Aligner.from_arrays(model.aligner) if has_aligner else None
        except (RuntimeError, LookupError, ValueError) as error:
            raise UnbraidError(
                "The speech model's weights do not match its architecture; copy or train it again."
            ) from error
        self.network.to(codec.backbone.device).eval()

    @classmethod
    def load(
        cls,
        model: PathLike | None = None,
        *,
        codec: CodecModel | PathLike | None = None,
        backbone: PathLike | None = None,
        device: str | torch.device = "cpu",
        lexicon: LexiconSource = None,
    ) -> Speaker:
        """Load the default model or a directory, with the `codec` model that it was trained on.

        `lexicon` is a lexicon file, or a mapping such as {"SQL": "sequel", "Nguyen": "/wɪn/"}.
        """
        user_lexicon = UserLexicon.load(lexicon)
        speech_model, codec_model = SpeechModel.load(model), CodecModel.load(codec)
        _validate_codec(speech_model, codec_model)  # before the backbone is downloaded
        loaded_codec = Codec.load(codec_model, backbone=backbone, device=device, beam=1)
        return cls(speech_model, loaded_codec, user_lexicon)

    def prompt(
        self, audio: ArrayLike, rate: int, text: str | None = None, *, denoise: bool = True
    ) -> Clip:
        """Return a prompt from a few seconds of one speaker, with the optional transcript `text`.

        With `denoise`, noise is removed, and the bandwidth of telephone speech is extended.
        """
        recording = Recording.from_array(audio, rate, "The prompt")
        return self.prompt_file(recording, text, denoise=denoise)

    def prompt_file(
        self, source: Recording | PathLike, text: str | None = None, *, denoise: bool = True
    ) -> Clip:
        """Like `prompt`, for a file."""
        recording = source if isinstance(source, Recording) else Recording.open(source)
        return build_prompt(
            recording,
            phonemize_text(text, self.lexicon) if text and text.strip() else None,
            self.codec,
            self.model.config.levels,
            self._aligner,
            _enhance_speech if denoise else None,
        )

    def speak(
        self,
        text: str,
        prompt: Clip | None = None,
        *,
        seed: int = 0,
        temperature: float = GenerationConfig.temperature,
        speed: float = GenerationConfig.speed,
    ) -> np.ndarray:
        """Return (samples,) at `self.rate`. Without a `prompt`, the voice is a bundled one.

        Parameters
        ----------
        temperature : float, 0 to 2
            The sampling temperature of level 1. At 0, `seed` has no effect.
        speed : float, 0.5 to 2
            A factor on the speaking rate.
        """
        codes = self._iter_codes(text, prompt, seed, temperature, speed)
        return join(self._iter_decoded_blocks(iter_chunks(codes, CHUNK_FRAMES)))

    def speak_file(
        self,
        text: str,
        path: PathLike,
        prompt: Clip | None = None,
        *,
        seed: int = 0,
        temperature: float = GenerationConfig.temperature,
        speed: float = GenerationConfig.speed,
        force: bool = False,
    ) -> None:
        """Like `speak`, writing incrementally to `path`, with a tag that says it is synthetic."""
        codes = self._iter_codes(text, prompt, seed, temperature, speed)
        blocks = (b[None] for b in self._iter_decoded_blocks(iter_chunks(codes, CHUNK_FRAMES)))
        write_blocks(path, blocks, self.rate, 1, comment=SYNTHETIC_SPEECH_COMMENT, force=force)

    def speak_stream(
        self,
        text: str | Iterable[str],
        prompt: Clip | None = None,
        *,
        seed: int = 0,
        temperature: float = GenerationConfig.temperature,
        speed: float = GenerationConfig.speed,
    ) -> Iterator[np.ndarray]:
        """Like `speak`, yielding short blocks of (samples,) as soon as they are decoded.

        `text` may be an iterable of consecutive fragments, such as the lines of a pipe. Each
        sentence is then spoken as soon as its end has been read.
        """
        codes = self._iter_codes(text, prompt, seed, temperature, speed)
        return self._iter_decoded_blocks(
            chunk for sentence in codes for chunk in iter_chunks([sentence], STREAM_CHUNK_FRAMES)
        )

    def generate(
        self,
        text: str,
        prompt: Clip | None = None,
        *,
        seed: int = 0,
        temperature: float = GenerationConfig.temperature,
        speed: float = GenerationConfig.speed,
    ) -> np.ndarray:
        """Like `speak`, returning the codes (levels, frames) for `self.codec.decode`."""
        return join(self._iter_codes(text, prompt, seed, temperature, speed))

    @cached_property
    def _bundled_prompt(self) -> Clip:
        # A model with a poor aligner may reject the transcript, which its user cannot change.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self.prompt_file(TALKERS[0].speech, TALKERS[0].sentence, denoise=False)

    def _iter_codes(
        self,
        text: str | Iterable[str],
        prompt: Clip | None,
        seed: int,
        temperature: float,
        speed: float,
    ) -> Iterator[np.ndarray]:
        """Validate the arguments, and return a lazy iterator over each sentence's codes."""
        config = GenerationConfig(temperature, speed, self.model.calibration)
        if not isinstance(prompt, Clip | None):
            raise UnbraidError(
                f"prompt has type {type(prompt).__name__}; make one with prompt() or prompt_file()."
            )
        if seed < 0:
            raise UnbraidError(f"`seed` must be at least 0, got {seed}.")
        if isinstance(text, str):
            all_sentences = normalize_text(text, self.lexicon)
            sentences = progress.track(all_sentences, "Speaking", len(all_sentences))
        else:
            sentences = iter_sentences(text, self.lexicon)
        generator = Generator(self.network, prompt or self._bundled_prompt, config)
        rng = np.random.default_rng(seed)
        return (generator.generate_codes(sentence, rng) for sentence in sentences)

    def _iter_decoded_blocks(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        decoder = self.codec.decoder(gains_db=[HEADROOM_DB])
        yield from filter(len, map(decoder.push, chunks))
        remainder = decoder.push(np.zeros((self.model.config.levels, 0), int), last=True)
        if len(remainder):
            yield remainder


def _enhance_speech(speech: np.ndarray, sample_rate: int) -> tuple[np.ndarray, int]:
    from .separation import denoise  # slow to import, and the bundled prompt does not need it

    return extend_bandwidth(denoise(speech, sample_rate), sample_rate)


def _validate_codec(model: SpeechModel, codec: CodecModel) -> None:
    if model.codec_fingerprint != codec.fingerprint:
        raise UnbraidError(
            f"This speech model was trained on codec {model.codec_fingerprint}, not "
            f"{codec.fingerprint}; pass that one as `codec`."
        )
