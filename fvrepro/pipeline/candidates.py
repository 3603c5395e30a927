"""Choose among models by their held-out loss: with flips or without, and which encoder."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fvrepro._typing import IndexArray

Model = TypeVar("Model")

_MAX_ENCODER_TRIAL_SIZE = 1000
# The prior for the first encoder. With two or three images in a class, both losses may be near
# that of guessing, and a difference below this fraction is noise.
_ENCODER_LOSS_PENALTY = 0.03


def _sample_classes_evenly(labels: Any, n_rows: int) -> IndexArray:
    """Draw `n_rows` row indices, as equally from each class as its size allows."""
    labels = np.unique(labels, return_inverse=True)[1]
    rows = np.random.default_rng(0).permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    # Ten rows of a class at a time, so that with very many classes some can still be held out.
    return np.sort(rows[np.argsort(ranks // 10, kind="stable")[:n_rows]])


def fit_best_candidate(
    fit_candidates: Callable[[IndexArray, Sequence[int]], list[Model]],
    select: Callable[[list[Model], bool], int],
    candidates: Sequence[int],
    rows: IndexArray,
    labels: Any,
    max_trial_size: int,
) -> tuple[int, Model]:
    """Return the best of `candidates`, and its model on the images `rows`, which have `labels`.

    `fit_candidates(rows, candidates)` returns a model for each. A set of over `max_trial_size`
    images compares them on a sample. `select(models, is_sample)` returns the index of the best.
    """
    if len(candidates) > 1 and len(rows) > max_trial_size:
        trial_rows = rows[_sample_classes_evenly(labels, max_trial_size)]
        candidates = [candidates[select(fit_candidates(trial_rows, candidates), True)]]
    models = fit_candidates(rows, candidates)
    best = select(models, False) if len(models) > 1 else 0
    return candidates[best], models[best]


def _select_encoder(models: list[Any], is_sample: bool) -> int:
    losses = np.array([model.calibration_.loss for model in models])
    losses[1:] *= 1 + _ENCODER_LOSS_PENALTY
    return int(losses.argmin())


def fit_best_encoder(
    fit_candidates: Callable[[IndexArray, Sequence[int]], list[Model]],
    n_candidates: int,
    rows: IndexArray,
    labels: Any,
) -> tuple[int, Model]:
    """Apply `fit_best_candidate` to ImageClassifiers that differ in their encoders."""
    return fit_best_candidate(
        fit_candidates, _select_encoder, range(n_candidates), rows, labels, _MAX_ENCODER_TRIAL_SIZE
    )
