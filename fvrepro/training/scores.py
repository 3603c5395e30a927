"""The scores of the held-out predictions, and of two baselines on the same folds."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from fvrepro.training.intervals import Estimate, estimate_accuracy, estimate_balanced_accuracy


@dataclass(frozen=True)
class Scores:
    n_images: int
    n_groups: int
    accuracy: Estimate
    balanced_accuracy: Estimate
    chance: float  # the balanced accuracy of a guess

    @property
    def beats_chance(self) -> bool:
        return self.balanced_accuracy.low > self.chance


def compute_scores(rows: pd.DataFrame, scored: pd.DataFrame, column: str = "predicted") -> Scores:
    """Score the labels in `column` against `label`, for the `scored` subset of all `rows`."""
    # A guess does not know which classes a test split lacks.
    n_classes = (rows if (scored["split"] == "test").any() else scored)["label"].nunique()
    correct, labels, groups = (
        scored[column] == scored["label"],
        scored["label"],
        scored["group_index"],
    )
    return Scores(
        len(scored),
        groups.nunique(),
        estimate_accuracy(correct, groups),
        estimate_balanced_accuracy(correct, labels.to_numpy(str), groups),
        1 / max(2, n_classes),
    )


def predict_from_metadata(rows: pd.DataFrame) -> "pd.Series[str]":
    """Label each held-out row by a decision tree on its file's format, size and aspect ratio."""
    height, width = rows["height"], rows["width"]
    sizes = [height, width, height * width, height / width]
    features = np.column_stack([*sizes, pd.get_dummies(rows["format"])]).astype(float)
    predicted = pd.Series("", rows.index)
    for fold in rows["fold"][rows["fold"] >= 0].unique():
        is_held_out = rows["fold"] == fold
        is_training = ~is_held_out & (rows["split"] == "train")
        labels = rows["label"][is_training].to_numpy(str)
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        # The classes weigh the same, but for a factor that breaks ties alike in every fold.
        weights = (1 - 1e-9 * classes) / counts[classes]
        tree = DecisionTreeClassifier(min_weight_fraction_leaf=0.2 / len(counts), random_state=0)
        with warnings.catch_warnings():  # many classes of one or two images are legitimate
            warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
            tree.fit(features[is_training], labels, weights)
        predicted[is_held_out] = tree.predict(features[is_held_out])
    return predicted
