"""Feature selection by the mutual information of sign and label (Section 2.4, Equation 4)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import xlogy
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fvrepro._typing import BoolArray, Float64Array, IndexArray
from fvrepro.method.kernels.bits import compute_scaled_information
from fvrepro.runtime.checks import check_choice, check_classes, check_number
from fvrepro.runtime.threads import make_slices, map_in_threads

_COLUMNS_PER_BATCH = 4096


def _compute_mutual_information(
    vectors: NDArray[Any], labels: IndexArray, count_zeros: bool, n_jobs: int | None
) -> Float64Array:
    """Return Equation 4, in bits, for each column of `vectors` (n, n_features).

    `labels` (n,) are class indices from 0.
    """
    n_samples, n_features = vectors.shape
    counts = np.arange(n_samples + 1)
    fixed_point_scale = 2.0**58 / (1 + xlogy(n_samples, n_samples))  # the sums fit in int64
    xlogx = np.rint(xlogy(counts, counts) * fixed_point_scale).astype(np.int64)

    def score_columns(columns: slice) -> NDArray[np.int64]:
        scores, is_finite = compute_scaled_information(
            vectors, labels, columns.start, columns.stop, count_zeros, xlogx
        )
        if not is_finite:
            raise ValueError("Input X contains NaN or infinity.")
        return np.asarray(scores)

    batches = make_slices(n_features, _COLUMNS_PER_BATCH)
    scores = np.concatenate(list(map_in_threads(score_columns, batches, n_jobs)))
    bits: Float64Array = scores / (fixed_point_scale * n_samples * np.log(2))
    return np.maximum(bits, 0)


class MutualInfoSelector(SelectorMixin, BaseEstimator):
    """Keep the dimensions whose sign has the most mutual information with the label.

    Each dimension is scored by the mutual information between the label and the bit
    ``x >= 0``. The kept dimensions keep their real values and their order.

    Parameters
    ----------
    ratio : float
        Fraction of dimensions to keep. Ties go to the lower index.
    zeros : {"count", "ignore"}
        ``"count"`` is the paper's rule, by which a zero's bit is 1. ``"ignore"`` scores a
        dimension on its non-zero values, times their fraction. Prefer it for Fisher vectors,
        in which a zero means only that no descriptor was assigned to a Gaussian.
    n_jobs : int or None
        Threads; -1 uses every core.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Mutual information, in bits.

    Examples
    --------
    >>> from fvrepro import MutualInfoSelector
    >>> vectors = [[1.0, 1.0], [-1.0, 2.0], [1.0, -3.0], [-1.0, -4.0]]
    >>> MutualInfoSelector(0.5).fit(vectors, ["cat", "cat", "dog", "dog"]).scores_.round(3)
    array([0., 1.])
    """

    def __init__(
        self, ratio: float = 0.7, *, zeros: str = "count", n_jobs: int | None = -1
    ) -> None:
        self.ratio = ratio
        self.zeros = zeros
        self.n_jobs = n_jobs

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"zeros": "count"} | state)  # 0.1.0 had no `zeros` parameter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Score vectors of shape (n, n_features) against their labels."""
        check_number("ratio", self.ratio, 0, 1, ends="(]")
        check_choice("zeros", self.zeros, ("count", "ignore"))
        # The kernel checks for NaN in its own pass.
        vectors, y = validate_data(
            self, X, y, dtype=[np.float64, np.float32], order="C", ensure_all_finite=False
        )
        check_classes(y)
        labels = np.unique(y, return_inverse=True)[1]
        count_zeros = self.zeros == "count"
        self.scores_ = _compute_mutual_information(vectors, labels, count_zeros, self.n_jobs)
        ranking = np.argsort(-self.scores_, kind="stable")
        self.support_ = np.zeros(len(ranking), bool)
        self.support_[ranking[: max(1, round(self.ratio * len(ranking)))]] = True
        return self

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return self.support_

    def _transform(self, X: Any) -> Any:
        # Indexing with a mask is several times slower, and gives a column-major result.
        if isinstance(X, np.ndarray):
            return X.take(np.flatnonzero(self.get_support()), axis=1)
        return super()._transform(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
