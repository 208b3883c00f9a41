"""The codec's training task: its losses, validation and export."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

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
from ..model import FILES, Model
from ..training.prior import fit_prior
from ..training.settings import limit_cluster_sizes
from .codebooks import EmaResidualVectorQuantizer, initialize_codebooks
from .crops import Clip, CropSampler, SegmentSampler, measure_durations
from .discriminators import DiscriminatorEnsemble
from .network import TrainableBackbone
from .settings import PARTS, CodecTrainingConfig
from .spectra import Signal, compute_log_spectral_distance_db, compute_spectral_loss

VALIDATION_SEGMENT_COUNT = 8
HELD_OUT_FRACTION = 0.05
EXAMPLE_COUNT = 2
_ASSIGNMENT_SETTINGS = {"assignment", "neighbours", "threshold"}


def train_codec(
    corpus: Iterable[Entry],
    settings: CodecTrainingConfig,
    output_directory: PathLike,
    *,
    parent: Model | None = None,
    validation: Iterable[Entry] | None = None,
    backbone: PathLike | None = None,
    device: str = "auto",
    force: bool = False,
    say: Callable[[str], None] = lambda line: None,
) -> list[dict[str, float]]:
    """Train a new codec, or fine-tune `parent`, and return each validation's scores.

    Parameters
    ----------
    validation : iterable of entries, optional
        By default a few recordings of the corpus are held out.
    backbone : path, optional
        A directory with Mimi's checkpoint, for a `parent` that needs it.
    """
    if parent is None and set(settings.tune) != set(PARTS):
        raise UnbraidError(
            f"Tuning only {', '.join(settings.tune)} requires an existing model; "
            "pass one as `parent`, or omit `tune`."
        )
    if parent:
        parent.validate_trainable()
        parent.validate_assignment(settings.codebooks.assignment or parent.config.assignment)
    clips = measure_durations(corpus)
    if validation is None:
        clips, held_out = split_validation_set(clips, HELD_OUT_FRACTION, VALIDATION_SEGMENT_COUNT)
    else:
        held_out = measure_durations(validation)
    inputs = {
        "corpus": compute_digest((clip.utterance.id, clip.duration_s) for clip in clips),
        "starting model": compute_digest(
            [parent.config.sha256, parent.config.network_sha256] if parent else []
        ),
    }
    return run_training(
        lambda distributed: CodecTask(distributed, settings, clips, held_out, parent, backbone),
        settings,
        output_directory,
        inputs=inputs,
        outputs=FILES,
        device=device,
        force=force,
        log_callback=say,
    )


class CodecTask(Task):
    def __init__(
        self,
        distributed: DistributedContext,
        settings: CodecTrainingConfig,
        clips: Sequence[Clip],
        held_out: Sequence[Clip],
        parent: Model | None = None,
        backbone: PathLike | None = None,
    ) -> None:
        settings = _resolve_settings(settings, parent)
        self.distributed, self.settings, self.parent = distributed, settings, parent
        self.network = TrainableBackbone(settings, parent, backbone, distributed.device)
        self.codebooks = EmaResidualVectorQuantizer(settings.codebooks, distributed)
        self.discriminators = DiscriminatorEnsemble(settings.discriminators).to(distributed.device)
        self.module = nn.ModuleDict(  # these keys are stored in checkpoints
            {"network": self.network, "codebooks": self.codebooks, "jury": self.discriminators}
        )
        if parent:
            self.codebooks.load_tensors({k: torch.tensor(v) for k, v in parent.tensors.items()})
        self.optimizers = {}
        if self.network.trainable_parameters:
            self.optimizers["generator"] = self._build_generator_optimizers()
        if self.network.trainable_parameters and self.discriminators:
            learning_rate = settings.discriminators.learning_rate
            optimizer = Adam(
                self.discriminators.parameters(), learning_rate, settings.betas, fused=True
            )
            self.optimizers["discriminators"] = [optimizer]

        sample_rate, hop = self.network.sample_rate, self.network.hop
        crop_length = round(settings.crop_s * sample_rate / hop) * hop
        self.segments = SegmentSampler(clips, sample_rate, crop_length / sample_rate)
        self.crops = CropSampler(
            self.segments, settings.batch, crop_length, [settings.seed, distributed.rank]
        )
        segments, rng = SegmentSampler(held_out, sample_rate), np.random.default_rng(0)
        self.examples = [
            self._pad_to_frames(segments.draw_segment(rng)) for _ in range(VALIDATION_SEGMENT_COUNT)
        ]

    def build_batch(self, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        depths = rng.choice(self.settings.codebooks.depths, self.settings.batch)
        return torch.from_numpy(self.crops.draw_batch(step, rng)), torch.from_numpy(depths)

    def compute_losses(self, batch: tuple[Tensor, Tensor], step: int) -> Losses:
        (audio, depths), weights = batch, self.settings.loss
        full_precision = torch.autocast(audio.device.type, enabled=False)
        terms, objectives = {}, {}
        latents = self.network.encode(audio)
        with full_precision:
            if not self.codebooks.level_codebooks and step >= self.settings.codebooks.start_step:
                initial_tensors = (
                    self._fit_codebooks(self._sample_latents())
                    if self.distributed.is_main_process
                    else {}
                )
                self.codebooks.load_tensors(self.distributed.broadcast_object(initial_tensors))
            if self.codebooks.level_codebooks:
                update = "codebooks" in self.settings.tune
                latents, terms["commitment"] = self.codebooks(latents, depths, update)
        if not self.optimizers:
            return Losses({}, terms)

        fake, real = Signal(self.network.decode(latents)), Signal(audio)
        with full_precision:
            terms["waveform"] = F.l1_loss(fake.audio, real.audio)
            terms["spectra"] = compute_spectral_loss(
                fake, real, weights.windows, self.network.sample_rate
            )
        if self.discriminators and step >= self.settings.discriminators.start_step:
            adversarial_losses = self.discriminators(fake, real)
            terms["adversarial"], terms["features"], objectives["discriminators"] = (
                adversarial_losses
            )
        weighted = torch.stack([getattr(weights, name) * term for name, term in terms.items()])
        return Losses({"generator": weighted.sum(), **objectives}, terms)

    def compute_learning_rate_factor(self, step: int, step_count: int) -> float:
        return compute_trapezoid_schedule(
            step, step_count, self.settings.ramp_steps, self.settings.cooldown
        )

    def validate_model(self) -> Validation:
        """Score round trips at the median of `depths`, or unquantised before codebooks exist."""
        depths = sorted(self.settings.codebooks.depths)
        depth = torch.tensor([depths[len(depths) // 2]], device=self.distributed.device)
        decoded = []
        for audio in self.examples:
            latents = self.network.encode(audio)
            if self.codebooks.level_codebooks:
                latents, _ = self.codebooks(latents, depth, update=False)
            decoded.append(self.network.decode(latents))
        fake, real = Signal(torch.cat(decoded, 1)), Signal(torch.cat(self.examples, 1))
        sample_rate, error = self.network.sample_rate, fake.audio - real.audio
        scores = {
            "spectra": compute_spectral_loss(fake, real, self.settings.loss.windows, sample_rate),
            "lsd_db": compute_log_spectral_distance_db(fake, real),
            "snr_db": 20 * (real.audio.norm() / error.norm()).log10(),
        }
        examples = {
            f"{name}/{index}": (clips[index][0].cpu().numpy(), sample_rate)
            for name, clips in {"original": self.examples, "decoded": decoded}.items()
            for index in range(EXAMPLE_COUNT)
        }
        return Validation({name: score.item() for name, score in scores.items()}, examples)

    def export_model(self, output_directory: Path) -> None:
        tensors = dict(self.parent.tensors) if self.parent else self._build_quantiser()
        if self.parent and "codebooks" in self.settings.tune:
            tensors |= self.codebooks.export_tensors()
        if self.network.is_encoder_trainable:  # then tokens change, and so must the fingerprint
            tensors["encoder.sha256"] = self.network.hash_encoder()
        record = self.settings.model_dump(mode="json")
        Model.create(
            tensors,
            self.network.get_changed_tensors(),
            backbone=self.network.name,
            rate=self.network.sample_rate,
            hop=self.network.hop,
            lookahead=self.network.lookahead,
            **self.settings.codebooks.model_dump(include=_ASSIGNMENT_SETTINGS),
            training=record | ({"from": self.parent.config.training} if self.parent else {}),
        ).save(output_directory, force=True)

    def _build_quantiser(self) -> dict[str, np.ndarray]:
        """Return the quantiser's tensors with a prior, fitting codebooks if there are none yet."""
        sample, quantizer = self._sample_latents(), self.codebooks
        if not quantizer.level_codebooks:
            quantizer = EmaResidualVectorQuantizer(self.settings.codebooks, self.distributed)
            quantizer.load_tensors(self._fit_codebooks(sample))
        codebooks = [codebook.cpu() for codebook in quantizer.level_codebooks]
        codes = [
            quantizer.search_codes(quantizer.compute_features(latents), len(codebooks))[:, -1].cpu()
            for latents in sample
        ]
        return quantizer.export_tensors() | fit_prior(codes, codebooks, self.settings.seed)

    def _fit_codebooks(self, sample: Sequence[Tensor]) -> dict[str, Tensor]:
        return initialize_codebooks(
            torch.cat(list(sample)), self.settings.codebooks, self.settings.seed
        )

    @torch.no_grad()
    def _sample_latents(self) -> list[Tensor]:
        """Return the current encoder's latents (frames, width) for segments of the corpus."""
        rng, sample = np.random.default_rng(self.settings.seed), []
        frame_count = 0
        while frame_count < self.settings.codebooks.frames:
            # Shifting makes new frames, which a small corpus needs.
            audio = np.pad(
                self.segments.draw_segment(rng), (int(rng.integers(self.network.hop)), 0)
            )
            sample.append(self.network.encode(self._pad_to_frames(audio))[0])
            frame_count += len(sample[-1])
        return sample

    def _pad_to_frames(self, audio: np.ndarray) -> Tensor:
        padded = np.pad(audio, (0, -len(audio) % self.network.hop))
        return torch.from_numpy(padded)[None].to(self.distributed.device)

    def _build_generator_optimizers(self) -> list[Optimizer]:
        settings, parameters = self.settings, list(self.network.trainable_parameters)
        return build_optimizers(
            parameters,
            [p for p in parameters if settings.optimiser == "muon" and p.ndim == 2],
            learning_rate=settings.learning_rate,
            betas=settings.betas,
            momentum=0.9,
        )


def _resolve_settings(settings: CodecTrainingConfig, parent: Model | None) -> CodecTrainingConfig:
    """Return `settings` with the codebook settings that training will actually use."""
    codebooks = settings.codebooks
    if parent:  # its graphs, if any, were built with its own neighbours and threshold
        values = parent.config.model_dump(include=_ASSIGNMENT_SETTINGS)
    else:
        codebooks, values = limit_cluster_sizes(codebooks, codebooks.frames), {"assignment": "beam"}
    values["assignment"] = codebooks.assignment or values["assignment"]
    return settings.model_copy(update={"codebooks": codebooks.model_copy(update=values)})
