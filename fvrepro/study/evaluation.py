"""Schedule, cache and tabulate the folds of an experiment. `scoring.score_fold` computes each."""

import hashlib
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm import tqdm

from fvrepro.datasets import Dataset
from fvrepro.pipeline.sharing import get_shared_encoder
from fvrepro.runtime.checks import check_choice, check_integer
from fvrepro.study.cache import FoldCache
from fvrepro.study.cluster import run_on_cluster
from fvrepro.study.digest import CODE_DIGEST
from fvrepro.study.fingerprint import FingerprintError, compute_fingerprint
from fvrepro.study.scoring import FoldJob, FoldResult, get_scored_indices, get_split, score_fold

ModelFold = tuple[Hashable, int]  # a model's name and a fold's number


def evaluate(
    models: Mapping[Any, Any],
    data: Dataset,
    folds: int = 10,
    split: str = "test",
    cache: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    *,
    inspect: Callable[[Any], Any] | None = None,
) -> pd.DataFrame:
    """Train a copy of each model on each fold, and predict the held-out images.

    Image classifiers whose encoders differ at most in ``levels``, or at level 0 in ``n_patches``,
    share one encoding of a fold, whatever their selectors and classifiers.

    Parameters
    ----------
    models : dict
        Unfitted scikit-learn classifiers on images, by name. A name may be a tuple.
    data : Dataset
        From :func:`load_dataset`. A fold's groups go to each model whose ``fit`` takes ``groups``.
    folds : int
        How many folds to use, from the first, as far as `data` has them.
    split : {"test", "validation"}
        Score the test images, or the training images outside the fold and its groups.
    cache : path or None
        A directory that stores each finished fold, so that an interrupted run resumes. A fold is
        reused only for the same data, parameters, libraries and code, your own functions included.
        A model that refers to an unpicklable object, such as a lock, runs uncached with a warning.
        The directory holds pickles: use only one that you trust.
    scheduler : str or None
        The address of a Dask scheduler to send the folds to.
    inspect : function or None
        Called with each fitted model. Its result fills the column ``inspected``.

    Returns
    -------
    DataFrame
        A row for each ``model``, ``fold`` (from 1) and ``image``, with its ``label``, the
        ``predicted`` one, whether that is ``correct``, and the ``confidence`` of a model
        made of our estimators. ``seconds`` is the fold's time to fit and predict, divided among
        the models that shared it, on the ``machine`` that first computed it. ``origin`` has
        that machine's details. ``image_set`` identifies the images that ``image`` indexes, by
        their split and checksum. If they have groups, ``group`` has each one's.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> results = fvrepro.evaluate({"guess": DummyClassifier()}, data, folds=1)
    >>> print(f"{results['correct'].mean():.1%}")
    11.1%
    """
    check_integer("folds", folds, 1)
    check_choice("split", split, ("test", "validation"))
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict of at least one classifier, by name")
    models = {name: clone(model) for name, model in models.items()}
    keys = [(name, fold) for name in models for fold in range(1, len(data.folds[:folds]) + 1)]

    fold_cache = FoldCache(cache, models, data, split, inspect)
    results = {key: result for key in keys if (result := fold_cache.load(*key))}
    jobs = _create_jobs(models, [key for key in keys if key not in results], split, inspect)
    for job, job_results in _run_jobs(jobs, data, scheduler):
        for name, result in zip(job.models, job_results, strict=True):
            results[name, job.fold] = result
            fold_cache.store(name, job.fold, result)

    image_set = _identify_image_set(data, split)
    tables = [_tabulate_fold(key, results[key], data, split, image_set) for key in keys]
    return pd.concat(tables, ignore_index=True)


def compute_fold_accuracies(results: pd.DataFrame, *name_columns: str) -> pd.DataFrame:
    """Return each model's accuracy in each fold of `evaluate`'s `results`, in percent.

    The model's name goes in the column `model`, or is unpacked into `name_columns`.
    """
    accuracies = results.groupby(["model", "fold"], sort=False)["correct"].mean()
    rows = [
        (*(name if len(name_columns) > 1 else [name]), fold, 100 * accuracy)
        for (name, fold), accuracy in accuracies.items()
    ]
    return pd.DataFrame(rows, columns=[*(name_columns or ["model"]), "fold", "accuracy"])


def _create_jobs(
    models: Mapping[Hashable, Any],
    keys: Sequence[ModelFold],
    split: str,
    inspect: Callable[[Any], Any] | None,
) -> list[FoldJob]:
    """Put the models that can share an encoding of a fold into one job."""
    encoding_keys: dict[Hashable, Hashable] = {name: (name,) for name in models}
    for name, model in models.items():
        if (encoder := get_shared_encoder(model)) is not None:
            with suppress(FingerprintError):  # it cannot be compared, so it runs alone
                encoding_keys[name] = compute_fingerprint(encoder)
    jobs: dict[tuple[int, Hashable], FoldJob] = {}
    for name, fold in keys:
        empty_job = FoldJob({}, fold, split, inspect, CODE_DIGEST)
        jobs.setdefault((fold, encoding_keys[name]), empty_job).models[name] = models[name]
    return list(jobs.values())


def _run_jobs(
    jobs: list[FoldJob], data: Dataset, scheduler: str | None
) -> Iterator[tuple[FoldJob, list[FoldResult]]]:
    """Yield each job with its results as it finishes, and show the progress."""
    # Unlike a notebook's sys.stderr, sys.__stderr__ reaches the terminal that ran papermill.
    stream = sys.__stderr__
    with tqdm(total=len(jobs), unit="fit", file=stream, leave=False, disable=len(jobs) < 2) as bar:
        if scheduler and jobs:
            log = partial(bar.write, file=stream)
            finished_jobs = run_on_cluster(scheduler, score_fold, jobs, data, log)
        else:
            finished_jobs = ((job, score_fold(job, data)) for job in jobs)
        for finished_job in finished_jobs:
            yield finished_job
            bar.update()


def _identify_image_set(data: Dataset, split: str) -> str:
    """Return the split's name with a checksum of its pixels and labels."""
    images, labels, _ = get_split(data, split)
    digest = hashlib.sha256(np.ascontiguousarray(images).data)
    digest.update(repr(labels.tolist()).encode())
    return f"{split} {digest.hexdigest()[:12]}"


def _repeat_object(value: Any, count: int) -> "pd.Series[Any]":
    """Return a column of `count` references to `value`, even if it is a tuple or a dict."""
    column = np.empty(count, object)
    column.fill(value)
    return pd.Series(column, dtype=object)


def _tabulate_fold(
    key: ModelFold, result: FoldResult, data: Dataset, split: str, image_set: str
) -> pd.DataFrame:
    name, fold = key
    _, labels, groups = get_split(data, split)
    indices = get_scored_indices(data, fold, split)
    columns = {
        "model": _repeat_object(name, len(indices)),
        "fold": fold,
        "image": indices,
        "label": labels[indices],
        "predicted": result.predicted,
        "correct": result.predicted == labels[indices],
        "confidence": result.confidence,
        "seconds": result.seconds,
        "machine": _repeat_object(result.environment["machine"], len(indices)),
        "origin": _repeat_object(result.environment, len(indices)),
        "image_set": _repeat_object(image_set, len(indices)),
    }
    if groups is not None:
        columns["group"] = np.take(groups, indices)
    if result.inspected is not None:
        columns["inspected"] = _repeat_object(result.inspected, len(indices))
    return pd.DataFrame(columns)
