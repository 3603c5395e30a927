"""What the held-out predictions say about each class, the labels and the amount of data."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fvrepro.training.intervals import Estimate, estimate_accuracy, estimate_gain
from fvrepro.training.scores import Scores, compute_scores

_MIN_SUSPECT_ODDS = 50


class LearningCurve(NamedTuple):
    points: list[tuple[int, Scores]]  # the mean number of training images, and their scores
    gain: Estimate  # in accuracy, from the last doubling
    would_more_help: str


def tabulate_classes(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each class's numbers of images and groups, and its recall and precision or None."""
    scored, table = rows[rows["counted"]], {}
    for label, members in rows.groupby("label"):
        own = members[members["counted"]]
        is_true_positive = scored["label"][scored["predicted"] == label] == label
        is_found = own["predicted"] == label
        table[label] = {
            "n_images": len(members),
            "n_groups": members["related"].nunique(),
            "recall": estimate_accuracy(is_found, own["group_index"]) if len(own) else None,
            "precision": is_true_positive.mean() if len(is_true_positive) else None,
        }
    return pd.DataFrame.from_dict(table, "index", object)


def find_mistakes(scored: pd.DataFrame) -> pd.DataFrame:
    """Return the misclassified rows, the most confident first."""
    mistakes = scored[scored["predicted"] != scored["label"]]
    return mistakes.sort_values("confidence", ascending=False, kind="stable")


def find_suspect_labels(scored: pd.DataFrame) -> pd.DataFrame:
    """Return the rows for which another class is probable, and far likelier than the label."""
    mistakes = find_mistakes(scored)
    threshold = np.maximum(0.5, _MIN_SUSPECT_ODDS * mistakes["label_probability"])
    return mistakes[mistakes["confidence"] > threshold]


def compute_learning_curve(rows: pd.DataFrame, predictions: pd.DataFrame) -> LearningCurve | None:
    """Score the images that were predicted at every share of the training groups."""
    predicted = predictions.pivot(index="image", columns="share", values="predicted").dropna()
    curve = rows[rows["counted"]].join(predicted, how="inner")
    if curve.empty or len(predicted.columns) == 1:
        return None
    sizes = predictions[predictions["image"].isin(curve.index)].groupby("share")["training_size"]
    points = [
        (round(size), compute_scores(rows, curve, share)) for share, size in sizes.mean().items()
    ]
    quarter, half, whole = (curve[share] == curve["label"] for share in predicted)
    gain = estimate_gain(half, whole, curve["group_index"])
    answer = "Cannot tell"
    if gain.low > 0:
        answer = "Yes"
    elif gain.low > -0.05 and gain.high < 0.03 and rows["label"].value_counts().min() >= 20:
        answer = "Not much"
    elif gain.estimate > 0 and estimate_gain(quarter, whole, curve["group_index"]).low > 0:
        answer = "Probably"
    return LearningCurve(points, gain, answer)
