"""The pipeline that fits a codec model on recordings."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import progress
from ...corpus.utterance import Entry
from ...devices import select_device
from ...errors import UnbraidError
from ...files import PathLike
from ..budget import rank_by_distortion_reduction
from ..mimi import Mimi
from ..model import Model
from ..search import RvqSearchResult, run_beam_search, run_node_game
from .codebooks import fit_levels
from .frames import encode_corpus
from .prior import fit_prior
from .settings import CodebookTrainingConfig, limit_cluster_sizes
from .space import ACOUSTIC_WIDTH, fit_space

MIN_FRAMES = 500
SPACE_FRAMES = 50_000
PRIOR_FRAMES = 200_000
PRIOR_BEAM = 4


def train_codebooks(
    corpus: Iterable[Entry],
    settings: CodebookTrainingConfig,
    *,
    backbone: PathLike | None = None,
    device: str = "cpu",
) -> Model:
    """Return a model whose levels are fitted on `corpus`, from `unbraid.corpus.read_corpus`."""
    mimi = Mimi.load({}, backbone, select_device(device), "bfloat16")
    clips = encode_corpus(
        corpus, mimi, hours=settings.hours, augment=settings.augment, seed=settings.seed
    )
    return fit_model(clips, mimi, settings)


def fit_model(clips: Sequence[Tensor], mimi: Mimi, settings: CodebookTrainingConfig) -> Model:
    """Return a model fitted on `clips` of Mimi's latents, each (frames, 512)."""
    frame_count = sum(map(len, clips))
    if frame_count < MIN_FRAMES:
        duration_s = frame_count * mimi.hop / mimi.rate / 2  # each clip has two phases
        raise UnbraidError(
            f"The corpus has only {duration_s:.0f} s of readable audio; "
            "give at least half a minute, and hours for good quality."
        )
    settings = limit_cluster_sizes(settings, frame_count)
    stride = -(-frame_count // SPACE_FRAMES)
    sample = torch.cat([clip[::stride] for clip in clips]).to(mimi.device, torch.float32)
    analysis, synthesis = fit_space(mimi, sample, settings.contrast)
    features = torch.cat([F.linear(clip.to(sample), *analysis) for clip in clips])

    fitted_levels = fit_levels(features, ACOUSTIC_WIDTH, settings)
    codebooks, graphs = zip(
        *progress.track(fitted_levels, "Fitting levels", settings.levels), strict=True
    )

    def search_codes(clip: Tensor) -> RvqSearchResult:
        if settings.assignment == "beam":
            return run_beam_search(clip, codebooks, PRIOR_BEAM)
        return run_node_game(clip, codebooks, graphs, settings.neighbours, settings.threshold)

    prior_clips = features.split([len(clip) for clip in clips])[:: -(-frame_count // PRIOR_FRAMES)]
    codes = _encode_at_random_bitrates(prior_clips, search_codes, settings.seed)
    tensors = fit_prior(codes, [codebook.cpu() for codebook in codebooks], settings.seed)
    for name, affine in {"analysis": analysis, "synthesis": synthesis}.items():
        tensors |= {f"{name}.{k}": v.cpu().numpy() for k, v in affine._asdict().items()}
    for level, (codebook, graph) in enumerate(zip(codebooks, graphs, strict=True)):
        tensors[f"codebook.{level}"] = codebook.half().cpu().numpy()
        if settings.assignment == "node-game" or settings.keep_graphs:
            tensors |= graph.to_tensors(level)
    return Model.create(
        tensors,
        backbone="mimi",
        rate=mimi.rate,
        hop=mimi.hop,
        **settings.model_dump(include={"assignment", "neighbours", "threshold"}),
        training=settings.model_dump() | {"frames": frame_count},
    )


def _encode_at_random_bitrates(
    clips: Sequence[Tensor], search_codes: Callable[[Tensor], RvqSearchResult], seed: int
) -> list[Tensor]:
    """Quantise each clip at a random bit rate, since that changes the deep levels' statistics."""
    rng = np.random.default_rng(seed)
    codes = []
    for clip in progress.track(clips, "Coding the corpus", len(clips)):
        codes_by_depth, errors = (part.cpu() for part in search_codes(clip))
        upgrades = rank_by_distortion_reduction(errors.numpy())
        applied_upgrades = upgrades[: round(len(upgrades) * rng.uniform(0.35, 1) ** 2)]
        codes.append(
            codes_by_depth[
                torch.arange(len(clip)), np.bincount(applied_upgrades, minlength=len(clip))
            ]
        )
    return codes
