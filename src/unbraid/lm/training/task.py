"""SESLM's training task: its losses, validation and export."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...codec import Model as CodecModel
from ...codec.api import Codec
from ...corpus.utterance import Entry
from ...errors import UnbraidError
from ...files import PathLike
from ...training import (
    DistributedContext,
    Losses,
    Task,
    Validation,
    build_optimizers,
    compute_digest,
    compute_trapezoid_schedule,
    run_training,
    split_validation_set,
)
from ..aligner import Aligner
from ..clips import Clip
from ..generation import Generator
from ..inputs import END, Batch
from ..model import WEIGHTS_FILENAME, Calibration, SpeechModel
from ..network import SpeechNetwork
from ..prosody import GenerationConfig
from ..text_normalization import normalize_text
from .batches import build_batch, group_by_length
from .preparation import CorpusPreparer, find_sources
from .settings import SpeechTrainingConfig

VALIDATION_FRACTION = 0.02
MAX_VALIDATION_COUNT = 128
# These balance the gradients of the losses in the text encoder, which they share.
LOSS_WEIGHTS = {"prosody": 1.0, "first": 0.5, "level": 0.5, "residual": 10.0}
EXAMPLE_TEXT = "The birds were singing when we reached the old stone bridge."


def train_lm(
    corpus: Iterable[Entry],
    settings: SpeechTrainingConfig,
    folder: PathLike,
    *,
    validation: Iterable[Entry] | None = None,
    codec: CodecModel | PathLike | None = None,
    backbone: PathLike | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
    force: bool = False,
    say: Callable[[str], None] = lambda line: None,
) -> list[dict[str, float]]:
    """Train a speech model in `folder`, or resume there. Return each validation's scores.

    Parameters
    ----------
    validation : iterable of entries, optional
        By default a few utterances of the corpus are held out.
    cache : path, optional
        The directory for tokens and alignments, by default in `folder`. Runs can share one.
    """
    codec_model, config = CodecModel.load(codec), settings.network
    codec_model.validate_trainable()
    if config.levels > codec_model.level_count:
        raise UnbraidError(
            f"network.levels is {config.levels}, but the codec has {codec_model.level_count}; "
            "lower it."
        )
    sources = find_sources(corpus, settings.speeds)
    validation_sources = [] if validation is None else find_sources(validation, [1.0])

    def build_task(distributed: DistributedContext) -> Task:
        loaded_codec = Codec.load(codec_model, backbone=backbone, device=distributed.device, beam=1)
        network = SpeechNetwork(config, codec_model, settings.dropout).to(distributed.device)
        cache_directory = Path(cache or Path(folder, "cache"))
        preparer = CorpusPreparer(loaded_codec, config.levels, cache_directory, distributed)
        usable_sources = preparer.tokenise_sources(sources)
        needs_aligner = network.text_conditioning.has_durations
        aligner = preparer.fit_aligner(usable_sources) if needs_aligner else None
        clips = preparer.build_clips(usable_sources, aligner)
        if validation_sources:
            held_out = preparer.build_clips(preparer.tokenise_sources(validation_sources), aligner)
        else:
            clips, held_out = split_validation_set(clips, VALIDATION_FRACTION, MAX_VALIDATION_COUNT)
        return SpeechTask(distributed, settings, network, loaded_codec, aligner, clips, held_out)

    corpus_digest = compute_digest(source.signature for source in sources)
    return run_training(
        build_task,
        settings,
        folder,
        inputs={"corpus": corpus_digest, "codec": codec_model.fingerprint},
        outputs=[WEIGHTS_FILENAME],
        device=device,
        force=force,
        log_callback=say,
    )


class SpeechTask(Task):
    def __init__(
        self,
        distributed: DistributedContext,
        settings: SpeechTrainingConfig,
        network: SpeechNetwork,
        codec: Codec,
        aligner: Aligner | None,
        clips: Sequence[Clip],
        validation_clips: Sequence[Clip],
    ) -> None:
        self._distributed, self._settings = distributed, settings
        self._codec, self._aligner = codec, aligner
        self._duration_h = sum(clip.codes.shape[2] for clip in clips) / codec.frame_rate / 3600
        batch_frame_count = round(settings.batch_s * codec.frame_rate)
        self._groups = group_by_length(clips, batch_frame_count)
        self._validation_groups = group_by_length(validation_clips, batch_frame_count)
        self.network = self.module = network
        self.optimizers = {"loss": _build_optimizers(network, settings)}

    def build_batch(self, step: int, rng: np.random.Generator) -> Batch[Tensor]:
        batch_index = step * self._distributed.world_size + self._distributed.rank
        epoch, position = divmod(batch_index, len(self._groups))
        order = np.random.default_rng([self._settings.seed, epoch]).permutation(len(self._groups))
        return build_batch(self._groups[order[position]], self.network, rng)

    def compute_losses(self, batch: Batch[Tensor], step: int) -> Losses:
        losses = self.network.compute_losses(batch, self._settings.hidden_tokens)
        total = torch.stack([LOSS_WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
        return Losses({"loss": total}, losses)

    def compute_learning_rate_factor(self, step: int, step_count: int) -> float:
        return compute_trapezoid_schedule(step, step_count, 0.02 * step_count, decay_fraction=0.6)

    def validate_model(self) -> Validation:
        rng, rows, frame_counts = np.random.default_rng(0), [], []
        for clips in self._validation_groups:
            batch = self._distributed.move_to_device(build_batch(clips, self.network, rng))
            losses = self.network.compute_losses(batch)
            rows.append([loss.item() for loss in losses.values()])
            frame_counts.append(((batch.codes[..., 0] != END) & ~batch.is_prompt).sum().item())
        scores = dict(zip(losses, np.average(rows, 0, frame_counts).tolist(), strict=True))
        nats_to_bits_per_s = self._codec.frame_rate / math.log(2)
        scores["first_bits_per_s"] = nats_to_bits_per_s * scores.pop("first")
        if "level" in scores:
            later_level_count = self.network.config.levels - 1
            scores["rest_bits_per_s"] = nats_to_bits_per_s * later_level_count * scores.pop("level")
        return Validation(scores, {"example": (self._generate_example(rng), self._codec.rate)})

    def export_model(self, output_directory: Path) -> None:
        settings = self._settings.model_dump(exclude={"network"})
        SpeechModel(
            self.network.config,
            self._codec.model.fingerprint,
            weights={k: v.half().cpu().numpy() for k, v in self.network.state_dict().items()},
            aligner=self._aligner._asdict() if self._aligner else {},
            training={"hours": round(self._duration_h, 2), **settings},
            calibration=Calibration.load(output_directory),  # preserves the user's values
        ).save(output_directory, force=True)

    def _generate_example(self, rng: np.random.Generator) -> np.ndarray:
        generator = Generator(self.network, self._validation_groups[0][-1], GenerationConfig())
        return self._codec.decode(generator.generate_codes(normalize_text(EXAMPLE_TEXT)[0], rng))


def _build_optimizers(
    network: SpeechNetwork, settings: SpeechTrainingConfig
) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden matrices, and AdamW for embeddings, outputs and vectors."""
    hidden_modules = (
        "text_encoder.",
        "text_conditioning.boundary_projection.",
        "text_conditioning.frame_projection.",
        "ar_input.",
        "ar_transformer.",
        "nar_input.",
        "nar_transformer.",
    )
    parameters = dict(network.named_parameters())
    return build_optimizers(
        parameters.values(),
        [p for name, p in parameters.items() if p.ndim == 2 and name.startswith(hidden_modules)],
        learning_rate=settings.learning_rate,
        betas=(0.9, 0.98),
        adam_weight_decay=settings.weight_decay / 5,
        weight_decay=settings.weight_decay,
        momentum=0.9,
        ns_steps=4,
    )
