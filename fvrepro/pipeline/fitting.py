"""The steps of `ImageClassifier.fit`: choose an encoder, encode, fit the head and the detector."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_consistent_length, column_or_1d

from fvrepro._typing import BoolArray, IndexArray
from fvrepro.images.preparation import normalize_sources
from fvrepro.method.linear import check_weights
from fvrepro.pipeline.augmentation import append_flips, fit_augmented_head
from fvrepro.pipeline.candidates import fit_best_encoder
from fvrepro.pipeline.encoding import encode_images, is_unsupervised, to_array
from fvrepro.pipeline.head import Head, is_finite_matrix
from fvrepro.pipeline.novelty import fit_novelty_detector
from fvrepro.pipeline.resolution import is_invariant, measure_source_sizes

if TYPE_CHECKING:
    from fvrepro.pipeline.classifier import ImageClassifier


def _fit_single_encoder(model: "ImageClassifier", *arguments: Any) -> "ImageClassifier":
    preparation, images, targets = model.prepare_training_set(*arguments)
    encoder, plain_vectors = model.make_encoder(), None
    if model.mirror or model.is_channel_ridge:
        encoder.fit(images, targets.labels)
    else:
        plain_vectors = to_array(encoder.fit_transform(images, targets.labels))

    def encode_rows(rows: IndexArray, flip: bool) -> Any:
        if plain_vectors is not None:
            return plain_vectors
        selected = images if len(rows) == len(images) else images[rows]
        return encode_images(encoder, append_flips(selected, flip), model.is_channel_ridge)

    def fit_head(vectors: Any, rows: IndexArray) -> Head:
        def refit_encoder(is_training: BoolArray) -> Any:
            views = append_flips(images[rows], len(is_training) > len(rows))
            labels = targets[rows].repeat_rows(len(views)).labels
            fold_encoder = model.make_encoder().fit(views[is_training], labels[is_training])
            return to_array(fold_encoder.transform(views))

        reencode = None if is_unsupervised(encoder) else refit_encoder
        return model.fit_head(vectors, targets[rows], reencode)

    head, mirror, vectors = fit_augmented_head(
        fit_head, encode_rows, np.arange(len(images)), targets.labels, model.mirror
    )
    novelty = None
    if is_unsupervised(encoder) and is_finite_matrix(vectors):
        novelty = fit_novelty_detector(vectors, targets)
    return model.set_fitted_state(preparation, encoder, head, mirror, novelty)


def fit_best_model(
    model: "ImageClassifier", X: Any, y: Any, sample_weight: Any, groups: Any
) -> "ImageClassifier":
    """Return the best of `model`'s candidates, fitted. `model` is unchanged."""
    sources, labels = normalize_sources(X), column_or_1d(y, warn=True)
    check_consistent_length(sources, labels, groups)
    weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
    source_sizes = []
    if invariant_encoder := next(filter(is_invariant, model.encoders), None):
        source_sizes = measure_source_sizes(sources, invariant_encoder.n_jobs)
    candidates = model.make_candidates(source_sizes)

    def fit_candidates(rows: IndexArray, indices: Sequence[int]) -> list["ImageClassifier"]:
        arguments = [sources, labels, weights, groups]
        if len(rows) < len(labels):
            arguments = [None if each is None else _safe_indexing(each, rows) for each in arguments]
        return [_fit_single_encoder(candidates[index], *arguments) for index in indices]

    return fit_best_encoder(fit_candidates, len(candidates), np.arange(len(labels)), labels)[1]
