"""Fit one recipe to many subsets of a training set, for little more than the cost of one fit.

Our encoders ignore the labels, so all subsets share one vocabulary and one encoding. Everything
that depends on labels is fitted on the subset alone: the selector, the classifier, the choice of
flips and the calibration.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from sklearn.base import clone

from fvrepro._typing import Float64Array, ImageArray, IndexArray
from fvrepro.extensions.ridge import MAX_FACTOR_SIZE
from fvrepro.images.preparation import Preparation
from fvrepro.method.design import DesignMatrix
from fvrepro.pipeline.augmentation import append_flips, fit_augmented_head
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.encoding import encode_images, is_builtin_encoder
from fvrepro.pipeline.head import Head
from fvrepro.pipeline.novelty import fit_novelty_detector
from fvrepro.pipeline.targets import Targets

# A vocabulary of so few images fits each of them, which makes their vectors repel one another and
# lowers the held-out scores. Such a set learns the vocabulary again for each subset.
MAX_TINY_SET_SIZE = 50


class GramEmbedding:
    """The coordinates (n_rows, n_rows) of centred vectors in an orthonormal basis of their span.

    They have the vectors' own inner products, so a ridge finds the same solution on them, and the
    Gram matrix of the long vectors is computed only once.
    """

    def __init__(self, vectors: Any) -> None:
        self._design, n_rows = DesignMatrix.from_vectors(vectors), len(vectors)
        gram = self._design.compute_gram()
        tolerance = 1e-6 * gram.diagonal().max()  # float32's rounding error
        factor, pivots, rank, _ = linalg.lapack.dpstrf(gram.T, tolerance, lower=1, overwrite_a=1)
        self._basis_rows = pivots[:rank] - 1
        self.coordinates = np.zeros((n_rows, n_rows), np.float32)
        self.coordinates[pivots - 1, :rank] = np.tril(factor[:, :rank].astype(np.float32))
        self._basis = self.coordinates[self._basis_rows, :rank].astype(float)

    def convert_head(self, head: Head) -> Head:
        """Return the ridge on the vectors that equals `head`, a ridge on the coordinates."""
        ridge, n_rows = copy.copy(head.classifier), len(self.coordinates)
        dual_coef = np.zeros((len(ridge.coef_), n_rows))
        dual_coef[:, self._basis_rows] = linalg.solve_triangular(
            self._basis, ridge.coef_[:, : len(self._basis)].T, "T", lower=True, check_finite=False
        ).T
        dual_coef -= dual_coef.mean(axis=1, keepdims=True)
        rows = self._design.combine_rows(np.vstack([dual_coef, np.full(n_rows, 1 / n_rows)]))
        ridge.coef_, ridge.n_features_in_ = rows[:-1], rows.shape[1]
        ridge.intercept_ = ridge.intercept_ - ridge.coef_ @ rows[-1].astype(float)
        return replace(head, classifier=ridge)


class Trainer:
    """Fits a `recipe` with one encoder to the first `n_training` of `images`."""

    def __init__(
        self, recipe: ImageClassifier, preparation: Preparation, images: ImageArray, n_training: int
    ) -> None:
        self._recipe, self._preparation, self.all_images = recipe, preparation, images
        self._images = images = images[:n_training]
        self.encoder: Any = None
        self._embedding: GramEmbedding | None = None
        if n_training <= MAX_TINY_SET_SIZE or not is_builtin_encoder(recipe.encoder):
            return
        self.encoder = recipe.make_encoder().fit(images)
        # A large set encodes its flips only when a fit has chosen them.
        self._has_flips = bool(recipe.mirror) and 2 * len(images) <= MAX_FACTOR_SIZE
        self._vectors = self._encode_images(append_flips(images, self._has_flips))
        is_wide = len(self._vectors) <= min(MAX_FACTOR_SIZE, self.encoder.n_features_out_)
        if recipe.is_channel_ridge and is_wide and self._has_flips == bool(recipe.mirror):
            self._embedding = GramEmbedding(self._vectors)

    @property
    def vectors(self) -> Any:
        """The vectors of the unflipped images, of shape (n_images, n_features)."""
        return self._vectors[: len(self._images)]

    @property
    def has_embedding(self) -> bool:
        """Whether a further fit costs far less than the first."""
        return self._embedding is not None

    def _encode_images(self, images: ImageArray) -> Any:
        return encode_images(self.encoder, images, self._recipe.is_channel_ridge)

    def _get_rows(self, rows: IndexArray, flip: bool) -> Any:
        if flip and not self._has_flips:
            return self._encode_images(append_flips(self._images[rows], flip))
        rows = np.concatenate([rows, rows + len(self._images)]) if flip else rows
        matrix = self._embedding.coordinates if self._embedding else self._vectors
        return matrix if len(rows) == len(matrix) else matrix[rows]

    def fit(self, rows: IndexArray, targets: Targets) -> ImageClassifier:
        """Return the recipe fitted to the images `rows`, which are sorted. `targets` covers all."""
        model: ImageClassifier = clone(self._recipe)
        if self.encoder is None:
            model.fit(self._images[rows], targets.labels[rows], groups=targets.groups[rows])
            model.preparation_ = self._preparation
            return model
        head, mirror, _ = fit_augmented_head(
            lambda vectors, subset: model.fit_head(vectors, targets[subset]),
            self._get_rows,
            rows,
            targets.labels[rows],
            model.mirror,
        )
        head = self._embedding.convert_head(head) if self._embedding else head
        is_final = len(rows) == len(self._images)
        novelty = fit_novelty_detector(self.vectors, targets) if is_final else None
        return model.set_fitted_state(self._preparation, self.encoder, head, mirror, novelty)

    def predict(
        self, model: ImageClassifier, rows: IndexArray
    ) -> tuple[NDArray[Any], Float64Array | None]:
        """Return the labels and any probabilities that `model` gives the images `rows`."""
        if self.encoder is None or rows.max() >= len(self._images):
            return model.predict_all(self.all_images[rows])[:2]
        return model.head.predict(np.asarray(self._vectors[rows]))
