"""The scikit-learn estimator. Its X ≈ W @ H is the transpose of the engine's V ≈ W @ H."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import sklearn.decomposition
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from ..errors import UnbraidError
from .beta import resolve_beta
from .engine import Factorization, Solver, solve_problem
from .initialization import RandomState, initialize_factors
from .problem import Matrix, Penalty, Problem, Variant
from .validation import split_mask, validate_data_matrix, validate_matrix


class NMF(sklearn.decomposition.NMF):
    """Non-negative matrix factorization with the interface of `sklearn.decomposition.NMF`.

    The parameters, attributes and objective are scikit-learn's, except for those below. X may also
    be a masked array, whose masked entries the objective excludes.

    Parameters
    ----------
    solver : "fast", "cd" or "mu"
        "fast" is the fastest solver for `beta_loss`. "cd" is over-relaxed coordinate descent, which
        requires the Frobenius loss and is what "fast" selects for it. "mu" is the plain
        multiplicative update, which needs several times more iterations.
    tol : float
        Stop when the objective changes by less than `tol` of its value per iteration, or
        by a tenth of that under coordinate descent.
    sparsity : float
        If positive, the rows of `components_` have unit norm and the objective includes
        `sparsity * W.sum()`. It excludes `alpha_W` and `alpha_H`.
    variant : "snmf" or "nmf+s"
        How the unit norm is imposed if `sparsity` is positive; see `factorize`.
    """

    _parameter_constraints: ClassVar[dict] = {
        **sklearn.decomposition.NMF._parameter_constraints,
        "solver": [StrOptions({"fast", "cd", "mu"})],
        "sparsity": [Interval(Real, 0, None, closed="left")],
        "variant": [StrOptions({"snmf", "nmf+s"})],
    }

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        solver: str = "fast",
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: RandomState = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        verbose: int = 0,
        shuffle: bool = False,
        sparsity: float = 0.0,
        variant: Variant = "snmf",
    ) -> None:
        super().__init__(
            n_components,
            init=init,
            solver=solver,
            beta_loss=beta_loss,
            tol=tol,
            max_iter=max_iter,
            random_state=random_state,
            alpha_W=alpha_W,
            alpha_H=alpha_H,
            l1_ratio=l1_ratio,
            verbose=verbose,
            shuffle=shuffle,
        )
        self.sparsity = sparsity
        self.variant = variant

    def fit_transform(
        self, X: Any, y: Any = None, W: ArrayLike | None = None, H: ArrayLike | None = None
    ) -> np.ndarray:
        """Learn `components_` from `X` (samples, features), and return W (samples, components).

        `W` and `H` are the initial factors if `init="custom"`; they are not modified.
        """
        self._validate_params()
        X, is_missing = self._validate_input(X, reset=True)
        W, H = self._get_initial_factors(X, W, H)
        problem = self._create_problem(X, is_missing, W, H, learned_count=len(H))
        fit = self._solve(problem)
        W, self.components_ = fit.H.T, np.ascontiguousarray(fit.W.T)
        penalty = replace(problem, W=fit.W, Ht=W).compute_penalty()
        self.reconstruction_err_ = np.sqrt(2 * max(fit.costs[-1] - penalty, 0))
        self.n_components_, self.n_iter_ = len(H), fit.iterations
        return W

    def transform(self, X: Any) -> np.ndarray:
        """Return W (samples, components) for `X` (samples, features), with `components_` fixed."""
        check_is_fitted(self)
        X, is_missing = self._validate_input(X, reset=False)
        H = self.components_.astype(X.dtype, copy=False)
        W = np.outer(X.sum(axis=1) / (H.sum() or 1), np.ones(len(H), X.dtype))
        return self._solve(self._create_problem(X, is_missing, W, H, learned_count=0)).H.T

    def _validate_input(self, X: Any, *, reset: bool) -> tuple[Matrix, np.ndarray | None]:
        X, is_missing = split_mask(X)
        X = validate_data(
            self,
            X,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_non_negative=True,
            reset=reset,
        )
        return X if isinstance(X, np.ndarray) else validate_data_matrix(X), is_missing

    def _get_initial_factors(
        self, X: Matrix, W: ArrayLike | None, H: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray]:
        sample_count, feature_count = X.shape
        component_count = self.n_components or feature_count
        if self.init != "custom":
            if W is not None or H is not None:
                message = f"W and H are ignored with init={self.init!r}; pass init='custom'."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            component_count = feature_count if component_count == "auto" else component_count
            return initialize_factors(X, component_count, self.init, self.random_state)
        if W is None or H is None:
            raise UnbraidError("init='custom' requires both W and H; pass them to fit.")
        W, H = validate_matrix(W, "W", X.dtype), validate_matrix(H, "H", X.dtype)
        component_count = len(H) if component_count == "auto" else component_count
        expected = (sample_count, component_count), (component_count, feature_count)
        if (W.shape, H.shape) != expected:
            raise UnbraidError(
                f"W and H have shapes {W.shape} and {H.shape}, but X {X.shape} with "
                f"{component_count} components requires {expected[0]} and {expected[1]}."
            )
        return W, H

    def _create_problem(
        self,
        X: Matrix,
        is_missing: np.ndarray | None,
        W: np.ndarray,
        H: np.ndarray,
        learned_count: int,
    ) -> Problem:
        beta = resolve_beta(self.beta_loss)
        if self.solver == "cd" and (beta != 2 or is_missing is not None):
            raise UnbraidError(
                "solver='cd' requires beta_loss='frobenius' and an X without masked entries, got "
                f"beta_loss={self.beta_loss!r}; pass solver='fast'."
            )
        alpha_H = self.alpha_W if self.alpha_H == "same" else self.alpha_H
        if self.sparsity and (self.alpha_W or alpha_H):
            raise UnbraidError(
                f"sparsity={self.sparsity} cannot be combined with alpha_W={self.alpha_W} and "
                f"alpha_H={alpha_H}; set sparsity, or both alphas, to 0."
            )
        H_penalty, W_penalty = (
            Penalty(float(weight * self.l1_ratio), float(weight * (1 - self.l1_ratio)))
            for weight in (alpha_H * X.shape[0] if learned_count else 0, self.alpha_W * X.shape[1])
        )
        return Problem(
            X.T,
            H.T,
            W,
            learned_count=learned_count,
            beta=beta,
            penalties=(H_penalty, Penalty(float(self.sparsity)) if self.sparsity else W_penalty),
            variant=self.variant if self.sparsity else None,
            is_missing=None if is_missing is None else is_missing.T,
            shuffle_rng=check_random_state(self.random_state) if self.shuffle else None,
        )

    def _solve(self, problem: Problem) -> Factorization:
        solver: Solver = "mu" if self.solver == "mu" else "fast"
        # Coordinate descent crosses plateaus on which scikit-learn's criterion does not stop it.
        tol = self.tol / 10 if solver == "fast" and problem.beta == 2 else self.tol
        fit = solve_problem(problem, solver, self.max_iter, tol)
        if self.verbose:
            for iteration, cost in enumerate(fit.costs):
                print(f"Iteration {iteration}: objective {cost:.6g}")
        if self.tol and fit.iterations == self.max_iter:
            message = f"Reached max_iter={self.max_iter} before tol={self.tol}; increase max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return fit
