"""The base class of the linear classifiers: the last step of Figure 3."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fvrepro._typing import Float64Array, IndexArray
from fvrepro.method.design import DesignMatrix
from fvrepro.runtime.checks import check_classes


def check_weights(sample_weight: ArrayLike | None, n_samples: int) -> Float64Array:
    weights = np.asarray(1 if sample_weight is None else sample_weight, float)
    weights = np.full(n_samples, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_samples,) or not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError(f"sample_weight must be {n_samples} finite numbers, none of them negative")
    if not weights.any():
        raise ValueError("sample_weight must not be all zero")
    return weights


def compute_linear_scores(
    vectors: NDArray[Any], coef: NDArray[Any], intercept: NDArray[Any]
) -> NDArray[Any]:
    """Score `vectors` (n, n_features) by `coef` (n_scores, n_features): (n, n_scores)."""
    return np.asarray(vectors @ coef.T + intercept)


def to_decision_values(scores: NDArray[Any]) -> NDArray[Any]:
    """Apply scikit-learn's convention: two classes get one score, in favour of the second."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Scores each class by `coef_` (n_classes, n_features) and `intercept_` (n_classes,)."""

    coef_: NDArray[Any]
    intercept_: NDArray[Any]

    def _fit_coefficients(
        self,
        design: DesignMatrix,
        labels: IndexArray,
        weights: Float64Array,
        groups: IndexArray | None,
    ) -> Float64Array | None:
        raise NotImplementedError

    def fit_design(
        self,
        design: DesignMatrix,
        y: NDArray[Any],
        weights: Float64Array,
        groups: IndexArray | None = None,
    ) -> Float64Array | None:
        """Fit to a validated design matrix.

        Given `groups`, a solver that can do so cheaply returns held-out scores (n, n_classes):
        those of a fit without each row's group, or NaN for a row that was never held out.
        """
        check_classes(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.n_features_in_ = design.shape[1]
        return self._fit_coefficients(design, labels, weights, groups)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to vectors of shape (n, n_features). A weight of 2 counts a vector twice."""
        vectors, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        weights = check_weights(sample_weight, len(labels))
        if not weights.all():
            rows = weights > 0
            vectors, labels, weights = vectors[rows], labels[rows], weights[rows]
        self.fit_design(DesignMatrix.from_vectors(vectors), labels, weights)
        return self

    def _compute_scores(self, X: ArrayLike) -> NDArray[Any]:
        check_is_fitted(self)
        vectors = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return compute_linear_scores(vectors, self.coef_, self.intercept_)

    def decision_function(self, X: ArrayLike) -> NDArray[Any]:
        """Return scores of shape (n, n_classes); for two classes, (n,) in favour of the second."""
        return to_decision_values(self._compute_scores(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the label with the highest score."""
        indices = self._compute_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])
