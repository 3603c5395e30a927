"""Training vectors at one byte a value, for sets that would not fit in memory as floats."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float32Array
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import make_slices, map_in_threads

_TILE_SIZE = 2**18  # values; a tile fits in the processor's cache as floats


@dataclass(frozen=True)
class QuantizedMatrix:
    """Replaces a float32 matrix in slicing and products. Each row has 255 uniform levels."""

    codes: NDArray[np.int8]  # (n_rows, n_columns)
    scales: Float32Array  # (n_rows, 1)
    n_jobs: int | None

    dtype = np.dtype(np.float32)
    __array_ufunc__ = None  # makes `array @ self` call __rmatmul__

    @classmethod
    def allocate(cls, n_rows: int, n_columns: int, n_jobs: int | None) -> Self:
        require_memory(n_rows * n_columns, f"Training on {n_rows:,} vectors", "Use fewer images.")
        codes = np.empty((n_rows, n_columns), np.int8)
        return cls(codes, np.empty((n_rows, 1), np.float32), n_jobs)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def __setitem__(self, rows: slice, vectors: Float32Array) -> None:
        self.scales[rows] = np.abs(vectors).max(axis=1, keepdims=True) / 127 + 1e-30
        self.codes[rows] = np.rint(vectors / self.scales[rows])

    def __getitem__(self, index: Any) -> Self:
        rows = index[0] if isinstance(index, tuple) else index
        return replace(self, codes=self.codes[index], scales=self.scales[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.codes * self.scales, dtype)

    def _make_tiles(self, height: int) -> tuple[list[slice], list[slice]]:
        return make_slices(self.shape[0], height), make_slices(self.shape[1], _TILE_SIZE // height)

    def __matmul__(self, right: NDArray[Any]) -> NDArray[Any]:
        row_slices, column_slices = self._make_tiles(256)
        right = np.ascontiguousarray(right)

        def multiply_rows(rows: slice) -> Any:
            return sum(
                self.codes[rows, columns].astype(right.dtype) @ right[columns]
                for columns in column_slices
            )

        return np.vstack(list(map_in_threads(multiply_rows, row_slices, self.n_jobs))) * self.scales

    def __rmatmul__(self, left: NDArray[Any]) -> NDArray[Any]:
        row_slices, column_slices = self._make_tiles(64)
        # BLAS is faster with the narrow operand on the right.
        left = np.ascontiguousarray(left.T * self.scales)

        def multiply_columns(columns: slice) -> Any:
            return sum(
                self.codes[rows, columns].astype(left.dtype).T @ left[rows] for rows in row_slices
            )

        return np.vstack(list(map_in_threads(multiply_columns, column_slices, self.n_jobs))).T
