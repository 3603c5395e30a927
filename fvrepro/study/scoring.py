"""Fit models on one fold's training images and predict its held-out images."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from fvrepro._typing import ImageArray, IndexArray
from fvrepro.datasets import DataError, Dataset
from fvrepro.pipeline.sharing import fit_together, predict_together
from fvrepro.study.digest import CODE_DIGEST
from fvrepro.study.provenance import PeakMemory, describe_environment

# A Dask worker may have many threads, but one job uses all its cores and much of its memory.
_JOB_LOCK = threading.RLock()


class FoldJob(NamedTuple):
    """Unfitted models that share one encoding of one fold."""

    models: dict[Hashable, Any]
    fold: int  # from 1
    split: str
    inspect: Callable[[Any], Any] | None
    code_digest: str  # of the process that created the job


class FoldResult(NamedTuple):
    """One model's predictions on one fold."""

    predicted: NDArray[Any]  # (n_scored,)
    confidence: NDArray[Any] | float  # (n_scored,), or NaN
    seconds: float
    environment: dict[str, Any]
    inspected: Any


def get_split(data: Dataset, split: str) -> tuple[ImageArray, IndexArray, IndexArray | None]:
    """Return the images, labels and groups that `get_scored_indices` indexes."""
    if split == "test":
        return data.test_images, data.test_labels, data.test_groups
    return data.train_images, data.train_labels, data.train_groups


def get_scored_indices(data: Dataset, fold: int, split: str) -> IndexArray:
    """Return the indices of every test image, or of the training images unrelated to `fold`'s."""
    if split == "test":
        return np.arange(len(data.test_labels))
    groups = np.arange(len(data.train_labels)) if data.train_groups is None else data.train_groups
    indices = np.flatnonzero(~np.isin(groups, np.take(groups, data.folds[fold - 1])))
    if not len(indices):
        raise DataError(f"Fold {fold} leaves no training image for validation; add images.")
    return indices


def score_fold(job: FoldJob, data: Dataset) -> list[FoldResult]:
    """Fit a clone of each of the job's models, and return their results in the same order."""
    if job.code_digest != CODE_DIGEST:
        raise RuntimeError("A Dask worker has other versions of fvrepro or its libraries.")
    train_indices = data.folds[job.fold - 1]
    images, labels = data.train_images[train_indices], data.train_labels[train_indices]
    groups = None if data.train_groups is None else np.take(data.train_groups, train_indices)
    scored_images = data.test_images
    if job.split == "validation":
        scored_images = data.train_images[get_scored_indices(data, job.fold, job.split)]
    models = [clone(model) for model in job.models.values()]

    with _JOB_LOCK, PeakMemory() as memory:
        start = time.perf_counter()
        fit_together(models, images, labels, groups, fit_novelty=job.inspect is not None)
        predictions = predict_together(models, scored_images)
        seconds_per_model = (time.perf_counter() - start) / len(models)

    environment = describe_environment(models[0]) | {"peak_bytes": memory.peak}
    return [
        FoldResult(
            predicted,
            confidence,
            seconds_per_model,
            environment,
            inspected=job.inspect(model) if job.inspect else None,
        )
        for model, (predicted, confidence) in zip(models, predictions, strict=True)
    ]
