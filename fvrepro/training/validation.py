"""Predict each image with a model that saw none of its group: by folds, or on a test split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fvrepro._typing import BoolArray, IndexArray
from fvrepro.datasets.folds import add_missing_classes, assign_folds
from fvrepro.pipeline.candidates import fit_best_encoder
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.targets import Targets
from fvrepro.training.progress import Progress
from fvrepro.training.trainer import MAX_TINY_SET_SIZE, Trainer

NEVER_HELD_OUT = -1
_N_FOLDS = 4
# With few groups, the choice of four folds moves a score by several points; that of ten, by one.
_N_SMALL_SET_FOLDS, _MAX_SMALL_SET_GROUPS = 10, 500
_MAX_CROSS_VALIDATED_GROUPS = 5000  # past this, one fold gives a narrow enough interval
_CURVE_SHARES = 0.25, 0.5
_CURVE_IMAGE_COUNT = 400  # the learning curve uses enough folds to score this many


@dataclass(frozen=True)
class Validation:
    """The held-out predictions, and the models that made them.

    Attributes
    ----------
    predictions : DataFrame
        A row for each held-out `image` and each `share` of the training groups: its `fold`,
        `predicted` label, `confidence`, `label_probability`, and the model's `training_size`.
    fold_models : dict
        The model of each fold, at a share of 1.
    model : ImageClassifier
        The model that was fitted on all training images.
    """

    predictions: pd.DataFrame
    fold_models: dict[int, ImageClassifier]
    model: ImageClassifier


def assign_validation_folds(
    labels: Any, groups: IndexArray, seed: int, fits_are_cheap: bool
) -> IndexArray:
    """Return the fold that holds out each image. No fold holds out a whole class."""
    n_groups = len(np.unique(groups))
    is_small = fits_are_cheap and n_groups <= _MAX_SMALL_SET_GROUPS
    group_counts = pd.Series(groups).groupby(labels).nunique()
    # More folds than a class has groups would hold out some classes only, and bias against them.
    n_folds = np.clip(int(group_counts.median()), 2, _N_SMALL_SET_FOLDS if is_small else _N_FOLDS)
    folds = assign_folds(labels, groups, n_folds, seed)
    is_confined = pd.Series(folds).groupby(labels).transform("nunique").to_numpy() == 1
    folds[np.isin(groups, groups[is_confined])] = NEVER_HELD_OUT
    if n_groups > _MAX_CROSS_VALIDATED_GROUPS:
        # A class with few groups needs every fold for its recall.
        group_counts = pd.Series(groups[folds >= 0]).groupby(labels[folds >= 0]).nunique()
        if group_counts.min() >= 10 * _N_FOLDS:
            folds[folds > 0] = NEVER_HELD_OUT
    return folds


def _subsample_groups(targets: Targets, share: float, seed: int) -> BoolArray:
    """Mask `share` of each class's groups, and at least one. Smaller shares are subsets."""
    folds = assign_folds(targets.labels, targets.groups, _N_FOLDS, seed)
    return add_missing_classes(folds < share * _N_FOLDS, targets.labels, targets.groups, folds)


def _fit_best(
    trainers: Sequence[Trainer], rows: IndexArray, targets: Targets
) -> tuple[Trainer, ImageClassifier]:
    """Choose the encoder on the images `rows` alone. Returns its trainer and its model."""
    index, model = fit_best_encoder(
        lambda subset, indices: [trainers[index].fit(subset, targets) for index in indices],
        len(trainers),
        rows,
        targets.labels[rows],
    )
    return trainers[index], model


def run_validation(
    trainers: Sequence[Trainer],
    targets: Targets,
    labels: Any,
    folds: IndexArray,
    seed: int,
    progress: Progress,
) -> Validation:
    """Fit and score each fold, the learning curve, and the final model.

    `labels` and `folds` cover the training images, which `targets` describes, and then any test
    images. There is a trainer for each candidate encoder.
    """
    fold_sizes = pd.Series(folds[folds >= 0]).value_counts().sort_index()
    curve_folds = fold_sizes.index[fold_sizes.cumsum() - fold_sizes < _CURVE_IMAGE_COUNT]
    fits = [(fold, 1.0) for fold in fold_sizes.index]
    if len(targets) > MAX_TINY_SET_SIZE:
        fits += [(fold, share) for fold in curve_folds for share in _CURVE_SHARES]
    has_test_split, tables = (folds[len(targets) :] >= 0).any(), []
    fold_models: dict[int, ImageClassifier] = {}
    with progress.show_stage("Fitting and scoring", len(fits) + (not has_test_split)) as bar:
        for fold, share in fits:
            training, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            training = training[training < len(targets)]
            if share < 1:
                training = training[_subsample_groups(targets[training], share, seed)]
                held_out = held_out[:: max(1, len(held_out) // _CURVE_IMAGE_COUNT)]
            trainer, model = _fit_best(trainers, training, targets)
            predicted, probabilities = trainer.predict(model, held_out)
            if probabilities is None:
                probabilities = np.full((len(held_out), len(model.classes_)), np.nan)
            label_columns = np.searchsorted(model.classes_, labels[held_out])
            columns = {
                "image": held_out,
                "share": share,
                "fold": fold,
                "predicted": predicted,
                "confidence": probabilities.max(axis=1),
                "label_probability": probabilities[np.arange(len(held_out)), label_columns],
                "training_size": len(training),
            }
            tables.append(pd.DataFrame(columns))
            fold_models.setdefault(fold, model)
            bar.update()
        if has_test_split:
            model = fold_models[0]
        else:
            _, model = _fit_best(trainers, np.arange(len(targets)), targets)
            bar.update()
    return Validation(pd.concat(tables, ignore_index=True), fold_models, model)
