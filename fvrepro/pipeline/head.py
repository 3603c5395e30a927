"""The classification head: the selector, the classifier and the calibration, on vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin

from fvrepro._typing import BoolArray, Float64Array
from fvrepro.datasets.folds import assign_folds
from fvrepro.extensions.quantization import QuantizedMatrix
from fvrepro.extensions.ridge import RidgeClassifier
from fvrepro.method.design import DesignMatrix
from fvrepro.method.linear import compute_linear_scores
from fvrepro.method.softmax import SoftmaxClassifier
from fvrepro.pipeline.calibration import Calibration
from fvrepro.pipeline.targets import Targets

# Given a mask of training rows, it returns the vectors of all rows from an encoder fitted on those.
Reencode = Callable[[BoolArray], Any]

_N_CALIBRATION_FOLDS = 5
_SUFFICIENT_HELD_OUT_ROWS = 1000


def is_finite_matrix(vectors: Any) -> bool:
    """Tell whether `vectors` is a dense floating-point matrix with no NaN or infinity."""
    if isinstance(vectors, QuantizedMatrix):
        return True
    is_float = isinstance(vectors, np.ndarray) and vectors.dtype in (np.float32, np.float64)
    return is_float and vectors.ndim == 2 and bool(np.isfinite(vectors.sum()))


@dataclass(frozen=True)
class Head:
    """Fitted or unfitted parts. The `fit` methods return fitted copies."""

    selector: Any
    classifier: Any
    calibration: Calibration | None = None

    @property
    def is_linear(self) -> bool:
        """Whether it is one affine map. A subclass may compute more, so it does not qualify."""
        is_mask = self.selector is None or isinstance(self.selector, SelectorMixin)
        return is_mask and type(self.classifier) in (RidgeClassifier, SoftmaxClassifier)

    @property
    def is_plain_ridge(self) -> bool:
        """Whether it depends on the training vectors only through their products."""
        return self.selector is None and type(self.classifier) is RidgeClassifier

    def select_features(self, vectors: Any) -> Any:
        return vectors if self.selector is None else self.selector.transform(vectors)

    def get_support(self, n_features: int) -> BoolArray:
        return np.ones(n_features, bool) if self.selector is None else self.selector.get_support()

    def fit_selector(self, vectors: Any, labels: NDArray[Any]) -> "Head":
        """Return a copy whose selector is fitted, and whose classifier is not."""
        selector = None if self.selector is None else clone(self.selector).fit(vectors, labels)
        return Head(selector, clone(self.classifier))

    def _fit(self, vectors: Any, targets: Targets, hold_out: bool) -> tuple["Head", Any]:
        head = self.fit_selector(vectors, targets.labels)
        if self.is_linear and is_finite_matrix(vectors):
            design = DesignMatrix.from_vectors(vectors)
            design = design.select_columns(head.get_support(vectors.shape[1]))
            groups = targets.groups if hold_out else None
            return head, head.classifier.fit_design(design, targets.labels, targets.weights, groups)
        options = {} if targets.sample_weight is None else {"sample_weight": targets.sample_weight}
        head.classifier.fit(head.select_features(vectors), targets.labels, **options)
        return head, None

    def fit(self, vectors: Any, targets: Targets) -> "Head":
        """Return an uncalibrated copy, fitted to `vectors` (n_rows, n_features)."""
        return self._fit(vectors, targets, hold_out=False)[0]

    def fit_and_cross_validate(
        self, vectors: Any, targets: Targets, reencode: Reencode | None = None
    ) -> tuple["Head", Float64Array]:
        """Return a fitted copy, and held-out scores (n_rows, n_classes) with NaN where missing.

        `reencode` is for an encoder that may have used the labels.
        """
        # The ridge's own held-out scores are valid only if no earlier step has seen the labels.
        head, scores = self._fit(vectors, targets, self.selector is None and reencode is None)
        if scores is not None:
            return head, scores
        classes = head.classifier.classes_
        scores = np.full((len(targets), len(classes)), np.nan)
        folds = assign_folds(targets.labels, targets.groups, _N_CALIBRATION_FOLDS)
        for fold in range(_N_CALIBRATION_FOLDS):
            is_held_out = folds == fold
            if not is_held_out.any() or len(np.unique(targets.labels[~is_held_out])) < 2:
                continue
            fold_vectors = reencode(~is_held_out) if reencode else vectors
            fold_head = self.fit(fold_vectors[~is_held_out], targets[~is_held_out])
            fold_scores = fold_head.compute_scores(fold_vectors[is_held_out])
            if self.is_linear:  # more training rows give larger coefficients, and larger scores
                norms = [np.linalg.norm(each.classifier.coef_) for each in (head, fold_head)]
                fold_scores *= norms[0] / (norms[1] or 1)
            columns = np.searchsorted(classes, fold_head.classifier.classes_)
            scores[np.ix_(is_held_out, columns)] = fold_scores
            if is_held_out.sum() * (fold + 1) >= _SUFFICIENT_HELD_OUT_ROWS:
                break
        return head, scores

    @cached_property
    def affine_map(self) -> tuple[NDArray[Any], Float64Array]:
        """A linear head's coefficients (n_classes, n_features) and intercepts (n_classes,)."""
        coef, intercept = self.classifier.coef_, self.classifier.intercept_
        if self.selector is not None:
            support = self.selector.get_support()
            coef = np.zeros((len(intercept), len(support)), coef.dtype)
            coef[:, np.flatnonzero(support)] = self.classifier.coef_
        if self.calibration is None:
            return coef, intercept
        apply_gains = self.calibration.apply_gains
        return apply_gains(coef.T).T, apply_gains(intercept) + self.calibration.offsets

    def compute_scores(self, vectors: Any) -> Float64Array:
        """Return a score for each class, of shape (n_rows, n_classes)."""
        if self.is_linear and is_finite_matrix(vectors):
            return compute_linear_scores(vectors, *self.affine_map)
        vectors = self.select_features(vectors)
        if hasattr(self.classifier, "decision_function"):
            scores = self.classifier.decision_function(vectors)
            scores = scores[:, None] * [-0.5, 0.5] if scores.ndim == 1 else scores
        else:
            scores = np.log(self.classifier.predict_proba(vectors) + 1e-3)
        if self.calibration is None:
            return np.asarray(scores)
        return self.calibration.apply_gains(scores) + self.calibration.offsets

    @property
    def predicts_from_scores(self) -> bool:
        """Whether `compute_scores` decides the labels. Otherwise the classifier's methods do."""
        return self.calibration is not None or self.is_linear

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None or hasattr(self.classifier, "predict_proba")

    def convert_scores(self, scores: Float64Array) -> tuple[NDArray[Any], Float64Array | None]:
        """Return the labels for `scores` (n_rows, n_classes), and any probabilities."""
        probabilities = softmax(scores, axis=1) if self.has_probabilities else None
        return self.classifier.classes_[scores.argmax(axis=1)], probabilities

    def predict(self, vectors: Any) -> tuple[NDArray[Any], Float64Array | None]:
        """Return the labels (n_rows,), and probabilities (n_rows, n_classes) if it has any."""
        if self.predicts_from_scores:
            return self.convert_scores(self.compute_scores(vectors))
        vectors = self.select_features(vectors)
        probabilities = self.classifier.predict_proba(vectors) if self.has_probabilities else None
        return self.classifier.predict(vectors), probabilities
