"""Fitting a model's codebooks on a corpus, with the Mimi backbone held fixed."""

from .fit import fit_model, train_codebooks
from .settings import CodebookTrainingConfig, preset

__all__ = ["CodebookTrainingConfig", "fit_model", "preset", "train_codebooks"]
