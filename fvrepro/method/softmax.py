"""The softmax classifier with L2 weight decay (Section 3).

The optimal weights are a linear combination of the n training vectors. So a problem with 240,000
features has the same solution as one on the (n, n) Cholesky factor of their Gram matrix.
"""

import math
import warnings
from contextlib import nullcontext

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special
from sklearn.linear_model import LogisticRegression

from fvrepro._typing import Float64Array, IndexArray
from fvrepro.method.design import DesignMatrix, factorize_cholesky
from fvrepro.method.linear import LinearClassifier
from fvrepro.runtime.checks import check_number
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import limit_blas_threads


def _fit_logistic_regression(
    features: Float64Array, labels: IndexArray, costs: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Minimise the log-losses times `costs` (n,), plus half the squared coefficients.

    Returns the coefficients (n_features, n_classes) and the intercepts (n_classes,).
    """
    # The solver's tolerance is absolute, so the rows are scaled to about unit norm.
    rms_norm = math.sqrt(np.einsum("ij,ij->", features, features) / len(features)) or 1.0
    tolerance = 1e-10 if features.size < 2000 else 1e-7
    solver = LogisticRegression(solver="newton-cg", tol=tolerance, max_iter=1000)
    use_threads = features.size * (labels.max() + 1) > 1e8
    with nullcontext() if use_threads else limit_blas_threads(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*line search")  # it fails at machine precision
        solver.fit(features / rms_norm, labels, sample_weight=costs * rms_norm**2)
    coef, intercepts = solver.coef_.T / rms_norm, solver.intercept_
    if len(intercepts) > 1:
        return coef, intercepts
    halves = np.array([-0.5, 0.5])  # scikit-learn gives two classes a single score
    return coef * halves, intercepts * halves


def _factorize_gram(design: DesignMatrix) -> tuple[DesignMatrix, Float64Array]:
    """Return `design` in the precision that it needs, and its Gram matrix's Cholesky factor."""
    gram = design.compute_gram()
    # The jitter keeps the matrix positive definite despite rounding.
    jitter = design.rounding_error * (gram.diagonal() + gram.diagonal().mean()) + 1e-300
    factor = factorize_cholesky(gram, jitter)
    # Pivots near the jitter mean that a few large features have exhausted float32's precision.
    if design.dtype == np.float32 and np.median(factor.diagonal() ** 2 / jitter) < 100:
        return _factorize_gram(design.to_float64())
    return design, factor


class SoftmaxClassifier(LinearClassifier):
    """Multinomial logistic regression, fast when dimensions outnumber examples.

    It minimises the objective of scikit-learn's ``LogisticRegression``, whose solver it calls.

    Parameters
    ----------
    C : float
        Inverse of the weight decay. The default suits vectors of about unit L2 norm.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
    intercept_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> import fvrepro
    >>> model = fvrepro.SoftmaxClassifier().fit([[1.0, 0.0], [0.0, 1.0]], ["cat", "dog"])
    >>> model.predict([[0.9, 0.2]]).tolist()
    ['cat']
    """

    def __init__(self, C: float = 1000.0) -> None:
        self.C = C

    def _fit_coefficients(
        self,
        design: DesignMatrix,
        labels: IndexArray,
        weights: Float64Array,
        groups: IndexArray | None,
    ) -> None:
        check_number("C", self.C, 0, math.inf, ends="()")
        n_rows, n_features = design.shape
        if n_features > n_rows:
            purpose = f"A softmax on {n_rows:,} vectors"
            require_memory(32 * n_rows**2, purpose, 'Use the "fast" recipe.')
            design, factor = _factorize_gram(design)
            coef, intercepts = _fit_logistic_regression(factor, labels, self.C * weights)
            dual_coef = linalg.solve_triangular(factor.T, coef, check_finite=False)
            # One pass over the vectors gives the coefficients and, in the last row, their mean.
            rows = np.vstack([(dual_coef - dual_coef.mean(axis=0)).T, np.full(n_rows, 1 / n_rows)])
            self.coef_, (mean,) = np.split(design.combine_rows(rows), [-1])
        else:
            features = design.get_rows().astype(float)
            mean = features.mean(axis=0)
            coef, intercepts = _fit_logistic_regression(features - mean, labels, self.C * weights)
            self.coef_ = coef.T
        self.intercept_ = intercepts - self.coef_ @ mean

    def predict_proba(self, X: ArrayLike) -> Float64Array:
        """Return probabilities of shape (n, n_classes)."""
        return np.asarray(special.softmax(self._compute_scores(X), axis=1))
