"""Temperature and matrix scaling: from scores to log-probabilities, fitted on held-out scores."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from fvrepro._typing import Float64Array, IndexArray
from fvrepro.pipeline.targets import Targets
from fvrepro.runtime.threads import limit_blas_threads

_MIN_RELIABLE_GROUPS = 5  # a class with fewer groups has its prior reduced in proportion
_OFFSET_DECAY = 0.5  # on offsets in standard deviations of the scores
_MATRIX_DECAY = 10.0
_MATRIX_CLASS_COUNTS = range(3, 101)  # two classes have one score; more have too many pairs


class Calibration(NamedTuple):
    """Log-probabilities are the scores times the gains, plus the offsets and a constant."""

    gains: Float64Array  # (n_classes,), or (n_classes, n_classes) for matrix scaling
    offsets: Float64Array  # (n_classes,)
    loss: float = math.inf  # mean log-loss on the held-out scores

    def apply_gains(self, scores: NDArray[Any]) -> NDArray[Any]:
        """Multiply `scores` (..., n_classes) by the gains."""
        gains = self.gains.astype(scores.dtype)
        return np.asarray(scores * gains if gains.ndim == 1 else scores @ gains)


def _minimize_log_loss(
    scores: Float64Array,
    labels: IndexArray,
    weights: Float64Array,
    fit_offsets: bool,
    matrix_decay: float | None,
) -> tuple[float, Float64Array, Float64Array, float]:
    """Return t, b, W and the loss, for the logits t (scores + b) + scores W.

    W is empty if `matrix_decay` is None.
    """
    n_rows, n_classes = scores.shape
    matrix_inputs, decay = (scores, matrix_decay) if matrix_decay else (scores[:, :0], 0)

    def unpack_parameters(values: Float64Array) -> tuple[float, Float64Array, Float64Array]:
        matrix = values[1 + n_classes :].reshape(-1, n_classes)
        return math.exp(values[0]), values[1 : 1 + n_classes], matrix

    # This keeps the temperature finite when no held-out image is misclassified.
    label_smoothing = 1 / (n_rows + 2)
    one_hot = labels[:, None] == np.arange(n_classes)
    targets = one_hot * (1 - label_smoothing) + label_smoothing / n_classes
    weights = weights[:, None] / weights.mean()

    def compute_loss_and_gradient(values: Float64Array) -> tuple[float, Float64Array]:
        inverse_temperature, offsets, matrix = unpack_parameters(values)
        logits = inverse_temperature * (scores + offsets)
        log_probabilities = special.log_softmax(logits + matrix_inputs @ matrix, axis=1)
        errors = weights * (np.exp(log_probabilities) - targets)
        offset_gradient = inverse_temperature * errors.sum(axis=0) + 2 * _OFFSET_DECAY * offsets
        matrix_gradient = matrix_inputs.T @ errors + 2 * decay * matrix
        loss = _OFFSET_DECAY * offsets @ offsets + decay * (matrix**2).sum()
        loss -= (weights * targets * log_probabilities).sum()
        return loss, np.r_[(errors * logits).sum(), offset_gradient, matrix_gradient.ravel()]

    bounds = [(-5, 5)] + [(None, None) if fit_offsets else (0, 0)] * n_classes
    bounds += [(None, None)] * (matrix_inputs.shape[1] * n_classes)
    with limit_blas_threads():
        start = np.zeros(len(bounds))
        result = optimize.minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds)
    return *unpack_parameters(result.x), result.fun / n_rows


def fit_calibration(
    held_out_scores: Float64Array, targets: Targets, balanced: bool, fit_matrix: bool = False
) -> Calibration:
    """Fit one temperature to `held_out_scores` (n_rows, n_classes); NaN marks a missing score.

    If `balanced`, classes of unequal size also get a gain and an offset each, which give them
    equal priors. With `fit_matrix`, each logit also depends on the other classes' scores.
    """
    labels, weights, n_classes = targets.class_indices, targets.weights, held_out_scores.shape[1]
    priors, group_counts = np.bincount(labels, weights) / weights.sum(), targets.count_groups()
    fit_offsets = balanced and not np.allclose(priors, priors[0])
    reliability, gains = np.ones(n_classes), np.ones(n_classes)
    if fit_offsets:
        reliability = np.minimum(group_counts / _MIN_RELIABLE_GROUPS, 1)
        priors = priors / reliability / (priors / reliability).sum()
        gains = (priors * (1 - priors)) ** -0.5  # undoes the spread of a class's one-hot targets
    # A class of one group is absent from the fit that holds the group out.
    is_scorable, is_finite = group_counts > 1, np.isfinite(held_out_scores)
    rows = is_scorable[labels] & is_finite[:, is_scorable].all(axis=1)
    means = np.nansum(held_out_scores, axis=0) / np.maximum(is_finite.sum(axis=0), 1) * fit_offsets
    scores = ((held_out_scores - means) * gains)[rows][:, is_scorable]
    if len(np.unique(labels[rows])) < 2 or not (spread := scores.std(axis=0).mean()) > 1e-9:
        return Calibration(np.ones(n_classes), np.zeros(n_classes))
    labels, weights = np.cumsum(is_scorable)[labels[rows]] - 1, weights[rows]
    if balanced:
        weights = weights / np.bincount(labels, weights)[labels]
    # Holding out one of a few groups lowers its own class's score, which a matrix would invert.
    has_enough_groups = np.median(group_counts[is_scorable]) >= _MIN_RELIABLE_GROUPS
    fit_matrix = (
        fit_matrix and bool(has_enough_groups) and is_scorable.sum() in _MATRIX_CLASS_COUNTS
    )
    # The images of a group repeat one another's errors, which the matrix would fit as evidence.
    mean_group_size = round(np.bincount(targets.groups)[targets.groups].mean())
    matrix_decay = _MATRIX_DECAY * mean_group_size**2 if fit_matrix else None
    inverse_temperature, fitted_offsets, fitted_matrix, loss = _minimize_log_loss(
        scores / spread, labels, weights, fit_offsets, matrix_decay
    )
    gains = gains / spread
    offsets = -means * gains * inverse_temperature
    offsets[is_scorable] += fitted_offsets * inverse_temperature
    # At a high temperature the prior is weakened too, so that it does not outweigh the scores.
    offsets += min(1, inverse_temperature / 2) * np.log(reliability)
    if not fit_matrix:
        return Calibration(inverse_temperature * gains, offsets, loss)
    matrix = np.zeros((n_classes, n_classes))
    matrix[np.ix_(is_scorable, is_scorable)] = gains[is_scorable, None] * fitted_matrix
    return Calibration(
        np.diag(inverse_temperature * gains) + matrix, offsets - means @ matrix, loss
    )
