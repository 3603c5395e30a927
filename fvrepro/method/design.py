"""The design matrix of a linear classifier, and the products that its solver needs.

The paper's vectors have about 240,000 features for 1,000 images, so the solvers work on the
(n_rows, n_rows) Gram matrix, and the selected columns are never copied as a whole.
"""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from fvrepro._typing import BoolArray, Float64Array
from fvrepro.runtime.threads import make_slices


@dataclass(frozen=True)
class DesignMatrix:
    """The columns of `vectors` (n_rows, n_features) for which `column_mask` is true.

    A Gram matrix is a sum over columns. Given a `gram_cache`, a matrix from `select_columns`
    therefore extends the Gram matrix of an earlier one whose columns it includes.
    """

    vectors: Any  # an array, or an object with an array's slicing and products
    column_mask: BoolArray
    dtype: Any  # the precision of the products
    gram_cache: list[tuple[BoolArray, Float64Array]] | None = field(default=None, repr=False)

    @classmethod
    def from_vectors(cls, vectors: Any, cache_grams: bool = False) -> Self:
        column_mask = np.ones(vectors.shape[1], bool)
        return cls(vectors, column_mask, vectors.dtype, [] if cache_grams else None)

    def select_columns(self, mask: BoolArray) -> Self:
        """Keep the columns where `mask` is true. Columns past its end are dropped."""
        return replace(self, column_mask=np.pad(mask, (0, self.vectors.shape[1] - len(mask))))

    def to_float64(self) -> Self:
        return replace(self, dtype=np.dtype(np.float64), gram_cache=None)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.vectors), int(self.column_mask.sum())

    @property
    def rounding_error(self) -> float:
        """A bound on the Gram matrix's error, relative to its diagonal."""
        return (1e-6 if self.dtype == np.float32 else 1e-14) * math.sqrt(len(self.vectors))

    def get_rows(self, rows: Any = slice(None)) -> NDArray[Any]:
        block = np.asarray(self.vectors[rows])
        return block if self.column_mask.all() else block.take(np.flatnonzero(self.column_mask), 1)

    def compute_squared_norms(self) -> NDArray[Any]:
        """Return each row's squared L2 norm, over all columns of `vectors`."""
        blocks = (np.asarray(self.vectors[rows]) for rows in make_slices(len(self.vectors), 64))
        return np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])

    def compute_gram(self) -> Float64Array:
        """Return the (n_rows, n_rows) inner products of the centred rows, as a new array."""
        n_rows, cache = len(self.vectors), self.gram_cache or []
        subsets = [i for i, (mask, _) in enumerate(cache) if not (mask & ~self.column_mask).any()]
        summed, gram = np.zeros_like(self.column_mask), np.zeros((n_rows, n_rows))
        if subsets:
            summed, gram = cache.pop(max(subsets, key=lambda i: cache[i][0].sum()))
        remaining = np.flatnonzero(self.column_mask & ~summed)
        for columns in (remaining[batch] for batch in make_slices(len(remaining), 8000)):
            if columns[-1] - columns[0] == len(columns) - 1:
                block = np.asarray(self.vectors[:, columns[0] : columns[-1] + 1])
            else:
                block = self.vectors.take(columns, 1)
            block = block - np.full(n_rows, 1 / n_rows, self.dtype) @ block
            gram += block @ block.T
        if self.gram_cache is not None:
            self.gram_cache.append((self.column_mask, gram.copy()))
        return gram

    def _make_row_slices(self) -> list[slice]:
        """Bound the size of the temporary that a conversion to `dtype` needs."""
        n_rows, n_features = self.vectors.shape
        is_converted = self.dtype != self.vectors.dtype
        return make_slices(n_rows, 1 + 2**23 // n_features if is_converted else n_rows)

    def combine_rows(self, dual_coef: NDArray[Any]) -> NDArray[Any]:
        """Return `dual_coef` (m, n_rows) times the matrix, of shape (m, n_columns)."""
        dual_coef = dual_coef.astype(self.dtype)
        terms = (dual_coef[:, rows] @ self.vectors[rows] for rows in self._make_row_slices())
        sums = reduce(iadd, terms)
        return np.asarray(sums if self.column_mask.all() else sums.compress(self.column_mask, 1))

    def project_rows(self, coef: NDArray[Any]) -> Float64Array:
        """Return `coef` (m, n_columns) times the transposed matrix, of shape (m, n_rows)."""
        padded = np.zeros((len(coef), len(self.column_mask)), self.dtype)
        padded[:, self.column_mask] = coef
        blocks = [self.vectors[rows] @ padded.T for rows in self._make_row_slices()]
        return np.vstack(blocks, dtype=float).T


def factorize_cholesky(matrix: Float64Array, diagonal: Any = 0) -> Float64Array:
    """Return the lower Cholesky factor of `matrix` plus `diagonal`. It overwrites `matrix`."""
    matrix[np.diag_indices(len(matrix))] += diagonal
    # The transpose is in LAPACK's column-major order, which avoids a copy.
    return np.asarray(linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False).T)
