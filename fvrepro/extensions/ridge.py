"""A least-squares classifier, and its leave-one-group-out scores.

The solvers take one-hot `targets` (n_classes, n_rows), and `decay` (n_rows,), which is alpha
divided by each row's weight. `dual_coef` (n_classes, n_rows) times the rows gives `coef_`.
"""

import math
import warnings
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.exceptions import ConvergenceWarning

from fvrepro._typing import Float64Array, IndexArray
from fvrepro.datasets.folds import assign_folds, list_group_members
from fvrepro.method.design import DesignMatrix, factorize_cholesky
from fvrepro.method.linear import LinearClassifier
from fvrepro.runtime.checks import check_integer, check_number
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import make_slices

MAX_FACTOR_SIZE = 10_000  # past this, iterating is faster and needs no square matrix
_N_LANDMARKS = 1000


def _solve_primal(design: DesignMatrix, targets: Float64Array, decay: Float64Array) -> Float64Array:
    """Return the coefficients (n_classes, n_features), from the normal equations."""
    n_rows, n_features = design.shape
    mean = design.combine_rows((1 / decay / (1 / decay).sum())[None])
    scatter, cross = np.zeros((n_features, n_features)), np.zeros((n_features, len(targets)))
    for rows in make_slices(n_rows, 2000):
        root_weights = decay[rows, None] ** -0.5
        block = (design.get_rows(rows) - mean) * root_weights.astype(design.dtype)
        scatter += block.T @ block
        cross += block.T @ (targets[:, rows].T * root_weights)
    factor = factorize_cholesky(scatter, 1 + 1e-14 * scatter.diagonal())
    return np.asarray(linalg.cho_solve((factor.T, False), cross, check_finite=False).T)


def _invert_factor(factor: Float64Array) -> Float64Array:
    """Return R such that R @ R.T is the inverse of `factor @ factor.T`. It overwrites `factor`."""
    return np.ascontiguousarray(linalg.lapack.dtrtri(factor.T, overwrite_c=True)[0])


def _deflate_gram(gram: Float64Array, groups: IndexArray, deflation: float) -> None:
    """Subtract a multiple of each group's covariance given all other rows, in place.

    A `deflation` of 1 is the largest multiple that leaves `gram` positive semi-definite.
    """
    n_rows, members = len(gram), list_group_members(groups)
    gram += gram.diagonal().mean() / n_rows  # fills the null direction that centring left
    root = _invert_factor(factorize_cholesky(gram.copy()))
    blocks = [np.linalg.inv(root[rows] @ root[rows].T) for rows in members]
    residual, order = sparse.block_diag(blocks, "coo"), np.concatenate(members)
    residual.row, residual.col = order[residual.row], order[residual.col]
    whitened = LinearOperator(gram.shape, lambda v: residual @ (root @ v) @ root, dtype=float)
    start = np.random.default_rng(0).normal(size=n_rows)
    (max_eigenvalue,) = eigsh(whitened, 1, v0=start, tol=1e-2, return_eigenvectors=False)
    gram[residual.row, residual.col] -= deflation / max_eigenvalue * residual.data


def _solve_dual(
    design: DesignMatrix,
    targets: Float64Array,
    decay: Float64Array,
    groups: IndexArray | None,
    deflation: float,
) -> tuple[Float64Array, Float64Array | None]:
    """Return `dual_coef` and, given `groups`, leave-one-group-out scores (n_rows, n_classes)."""
    gram, n_rows = design.compute_gram(), len(decay)
    gram[np.diag_indices(n_rows)] += decay + 1e-14 * math.sqrt(n_rows) * gram.diagonal().max()
    if deflation:
        _deflate_gram(gram, np.arange(n_rows) if groups is None else groups, deflation)
    factor = factorize_cholesky(gram)
    right_sides = np.vstack([np.ones(n_rows), targets]).T
    constant, *solutions = linalg.cho_solve((factor.T, False), right_sides, check_finite=False).T
    # The intercept is not penalised, so each class's dual coefficients sum to zero.
    dual_coef = np.array([row - constant * row.sum() / constant.sum() for row in solutions])
    if groups is None:
        return dual_coef, None
    root, held_out_scores = _invert_factor(factor), np.empty(targets.shape[::-1])
    for rows in list_group_members(groups):
        block = root[rows] @ root[rows].T
        block -= np.outer(constant[rows], constant[rows]) / constant.sum()
        residuals = np.nan if len(rows) == n_rows else np.linalg.solve(block, dual_coef[:, rows].T)
        held_out_scores[rows] = targets[:, rows].T - residuals
    return dual_coef, held_out_scores


def _estimate_eigenpairs(
    design: DesignMatrix, decay: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the Gram matrix's leading eigenvalues (m,) and eigenvectors (m, n_rows).

    They come from Nyström's approximation, in units of `decay`.
    """
    landmarks = np.random.default_rng(0).permutation(len(decay))[:_N_LANDMARKS]
    products = design.project_rows(design.get_rows(landmarks))
    values, vectors = np.linalg.eigh(products[:, landmarks])
    nonzero = values > design.rounding_error * values[-1]
    features = (vectors[:, nonzero] / np.sqrt(values[nonzero])).T @ products / np.sqrt(decay)
    values, vectors = np.linalg.eigh(features @ features.T)
    return values, (vectors / np.sqrt(values)).T @ features


class RidgeClassifier(LinearClassifier):
    """Ridge regression on one-hot labels.

    It is solved by a factorisation if there are at most 10,000 vectors or 10,000 features.
    Beyond that, preconditioned conjugate gradients reach the same solution.

    Parameters
    ----------
    alpha : float or "auto"
        Weight decay. The default suits vectors of about unit L2 norm. ``"auto"`` is the default
        up to 10,000 vectors, and grows in proportion beyond, so that the iterations do not.
    deflation : float
        From 0 to 0.9: how much to discount the part of each vector that no other explains. That
        part is noise, and acts as extra decay. It applies where the vectors are factorised:
        up to 10,000 of them, and fewer than their features.
    max_iter : int
        Most iterations, where it iterates. Each reads the vectors twice.
    tol : float
        Iterate until the residual falls to this share of the targets' norm.

    Attributes
    ----------
    classes_, coef_, intercept_
        As in :class:`SoftmaxClassifier`.
    n_iter_ : int
        1 for a factorisation.

    Examples
    --------
    >>> import fvrepro
    >>> model = fvrepro.RidgeClassifier().fit([[1.0, 0.0], [0.0, 1.0]], ["cat", "dog"])
    >>> model.predict([[0.9, 0.2]]).tolist()
    ['cat']
    """

    def __init__(
        self,
        alpha: float | str = 0.05,
        *,
        deflation: float = 0.0,
        max_iter: int = 1000,
        tol: float = 1e-3,
    ) -> None:
        self.alpha = alpha
        self.deflation = deflation
        self.max_iter = max_iter
        self.tol = tol

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"deflation": 0.0} | state)  # version 0.1.0 had none

    def _run_conjugate_gradients(
        self, design: DesignMatrix, targets: Float64Array, decay: Float64Array, mask: Float64Array
    ) -> Float64Array:
        """Return `dual_coef`, solving each row of `targets` on the vectors where `mask` is 1."""
        eigenvalues, eigenvectors = _estimate_eigenpairs(design, decay)
        shrinkage = (eigenvalues[:1] + 1) / (eigenvalues + 1) - 1

        def center_rows(rows: Float64Array) -> Float64Array:
            return np.asarray((rows - np.average(rows, 1, mask, keepdims=True)) * mask)

        def apply_preconditioner(rows: Float64Array) -> Float64Array:
            rows = rows / np.sqrt(decay)
            correction = (rows @ eigenvectors.T * shrinkage) @ eigenvectors
            return center_rows((rows + correction) / np.sqrt(decay))

        def compute_dot(first: Float64Array, second: Float64Array) -> Float64Array:
            return np.asarray((first * second).sum(axis=1, keepdims=True) + 1e-300)

        dual_coef, residual = np.zeros_like(targets), center_rows(targets)
        direction = apply_preconditioner(residual)
        rho = compute_dot(residual, direction)
        threshold = self.tol**2 * compute_dot(residual, residual) + 1e-20
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            product = design.project_rows(design.combine_rows(direction))
            product = center_rows(product + decay * direction)
            step = rho / compute_dot(direction, product)
            dual_coef, residual = dual_coef + step * direction, residual - step * product
            if (compute_dot(residual, residual) <= threshold).all():
                return dual_coef
            preconditioned = apply_preconditioner(residual)
            previous_rho, rho = rho, compute_dot(residual, preconditioned)
            direction = preconditioned + rho / previous_rho * direction
        message = f"The ridge has not converged after max_iter={self.max_iter}; raise it."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return dual_coef

    def _fit_coefficients(
        self,
        design: DesignMatrix,
        labels: IndexArray,
        weights: Float64Array,
        groups: IndexArray | None,
    ) -> Float64Array | None:
        alpha: Any = 0.05 * max(1, weights.sum() / 10_000) if self.alpha == "auto" else self.alpha
        check_number("alpha", alpha, 0, math.inf, ends="()")
        check_number("deflation", self.deflation, 0, 0.9)
        check_number("tol", self.tol, 0, 1)
        check_integer("max_iter", self.max_iter, 1)
        (n_rows, n_features), n_classes = design.shape, len(self.classes_)
        targets = (labels == np.arange(n_classes)[:, None]).astype(float)
        decay, held_out_scores, self.n_iter_ = alpha / weights, None, 1
        # Float32 is twice as fast, and suffices while its rounding error is far below the decay.
        if design.rounding_error * design.compute_squared_norms().max() > 0.05 * decay.min():
            design = design.to_float64()
        if (size := min(n_rows, n_features)) <= MAX_FACTOR_SIZE:
            require_memory(20 * size**2, f"A ridge on {n_rows:,} vectors", "Use fewer vectors.")
            if n_features < n_rows:
                coef = _solve_primal(design, targets, decay)
            else:
                dual_coef, held_out_scores = _solve_dual(
                    design, targets, decay, groups, self.deflation
                )
                coef = design.combine_rows(dual_coef)
        elif groups is None:
            dual_coef = self._run_conjugate_gradients(design, targets, decay, np.ones_like(targets))
            coef = design.combine_rows(dual_coef)
        else:  # a second fit, without one fold, shares each pass over the vectors
            is_held_out = assign_folds(labels, groups, 5) == 0
            mask = np.repeat([np.ones(n_rows), ~is_held_out], n_classes, axis=0)
            dual_coef = self._run_conjugate_gradients(design, np.vstack([targets] * 2), decay, mask)
            coef, fold_coef = np.split(design.combine_rows(dual_coef), 2)
            scores = design.project_rows(fold_coef)
            scores += np.average(targets - scores, 1, weights * ~is_held_out, keepdims=True)
            held_out_scores = np.where(is_held_out, scores, np.nan).T
        self.coef_ = coef
        (mean,) = design.combine_rows(weights[None] / weights.sum())
        self.intercept_ = np.average(targets, 1, weights) - coef @ mean.astype(float)
        return held_out_scores
