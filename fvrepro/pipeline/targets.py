"""The labels, weights and groups of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float64Array, IndexArray


@dataclass(frozen=True)
class Targets:
    """Three arrays of shape (n_rows,). Rows of one group are always held out together."""

    labels: NDArray[Any]
    groups: IndexArray
    sample_weight: Float64Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Targets":
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        return Targets(self.labels[rows], self.groups[rows], sample_weight)

    def repeat_rows(self, n_rows: int) -> "Targets":
        """Repeat the rows up to `n_rows`, as for the images followed by their flips."""
        return self[np.arange(n_rows) % len(self)]

    @property
    def class_indices(self) -> IndexArray:
        return np.unique(self.labels, return_inverse=True)[1]

    @property
    def weights(self) -> Float64Array:
        return np.ones(len(self)) if self.sample_weight is None else self.sample_weight

    def count_groups(self) -> IndexArray:
        """Return the number of groups in each class."""
        return np.bincount(np.unique([self.class_indices, self.groups], axis=1)[0])
