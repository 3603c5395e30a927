"""Pair two models' predictions by fold and image, and estimate their difference in accuracy."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fvrepro._typing import IndexArray
from fvrepro.runtime.checks import check_choice
from fvrepro.study.intervals import Effect, compute_crossed_effects_interval, compute_t_interval


def compare(
    results: pd.DataFrame, a: Any, b: Any = None, *, printed: float | None = None
) -> Effect:
    """Return how much more accurate `a` is than `b`, in points, with a 95% interval.

    The difference is paired, on the folds and images that both have. The interval allows for
    other folds and other images. One fold says nothing of the former, so its interval is infinite.
    Models that were scored on different splits or data sets cannot be paired, and are refused.

    Parameters
    ----------
    results : DataFrame
        From :func:`evaluate`. It needs the columns model, fold, image and correct. If it has the
        column group, the interval counts groups of related images, not images.
    a, b : name, list of names, or dict
        A model, the mean of several, or a weighted sum ``{name: weight}``.
    printed : float
        In place of `b`, a published accuracy in percent on the same test images. Only the
        folds then vary.

    Returns
    -------
    Effect
        With ``difference``, ``low``, ``high`` and ``folds``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> models = {c: DummyClassifier(strategy="constant", constant=c) for c in (0, 1)}
    >>> effect = fvrepro.compare(fvrepro.evaluate(models, data), 0, 1)
    >>> print(f"{effect.difference:.1f} ({effect.low:.1f} to {effect.high:.1f})")
    0.0 (-4.6 to 4.6)
    """
    if (b is None) == (printed is None):
        raise ValueError("give either a second model or a printed accuracy")
    weights_a, weights_b = _parse_weights(a), {} if b is None else _parse_weights(b)
    rows_by_model = _select_models(results, [*weights_a, *weights_b])
    rows = pd.concat(rows_by_model.values())
    _check_same_images(rows, list(rows_by_model))

    baseline = printed if b is None else _compute_points(rows_by_model, weights_b)
    differences = (_compute_points(rows_by_model, weights_a) - baseline).dropna()
    if differences.empty:
        raise ValueError("the models have no fold and image in common")
    table = differences.unstack("image")  # (n_folds, n_images)
    if b is None:
        return compute_t_interval(np.nanmean(table.to_numpy(float), axis=1))
    return compute_crossed_effects_interval(table.to_numpy(float), _get_groups(rows, table.columns))


def _parse_weights(operand: Any) -> Mapping[Hashable, float]:
    """Convert a name, a list of names or a dict to ``{name: weight}``."""
    if isinstance(operand, list | Mapping) and not operand:
        raise ValueError(f"a and b must each name at least one model, not {operand!r}")
    if isinstance(operand, list):
        return dict.fromkeys(operand, 1 / len(operand))
    return operand if isinstance(operand, Mapping) else {operand: 1}


def _select_models(results: pd.DataFrame, names: list[Hashable]) -> dict[Hashable, pd.DataFrame]:
    """Return each named model's rows, indexed by fold and image."""
    codes, unique_names = pd.factorize(results["model"])
    known_names, rows_by_model = list(unique_names), {}
    for name in names:
        check_choice("a model's name", name, known_names)
        rows = results[codes == known_names.index(name)].set_index(["fold", "image"])
        if not rows.index.is_unique:
            raise ValueError(f"the results hold the model {name!r} twice")
        rows_by_model[name] = rows
    return rows_by_model


def _check_same_images(rows: pd.DataFrame, names: list[Hashable]) -> None:
    """Refuse rows in which one value of `image` refers to different images."""
    if "image_set" in rows and len(image_sets := rows["image_set"].dropna().unique()) > 1:
        raise ValueError(
            f"the models {names} were scored on different images: image_set has the values "
            f"{list(image_sets)}. Evaluate them on the same split of the same data set."
        )
    # A table that was saved or built without `image_set` may still have labels.
    if "label" in rows and rows.groupby(["fold", "image"])["label"].nunique().max() > 1:
        raise ValueError(
            f"the models {names} were scored on different images: one fold and image has several "
            "values of label. Evaluate them on the same split of the same data set."
        )


def _compute_points(
    rows_by_model: Mapping[Hashable, pd.DataFrame], weights: Mapping[Hashable, float]
) -> "pd.Series[float]":
    """Return the weighted sum of 100 for each correct prediction, by fold and image."""
    return sum(100.0 * weight * rows_by_model[name]["correct"] for name, weight in weights.items())


def _get_groups(rows: pd.DataFrame, images: "pd.Index[Any]") -> IndexArray | None:
    """Number the groups of `images` from 0. An image with a missing group is a group of one."""
    if "group" not in rows or rows["group"].isna().all():
        return None
    groups_by_image = rows.groupby("image")["group"]
    if groups_by_image.nunique().max() > 1:
        raise ValueError("the results give one image several values of group")
    codes, _ = pd.factorize(groups_by_image.first().loc[images])
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)
