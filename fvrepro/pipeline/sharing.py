"""Fit and apply several image classifiers with one encoding of the images.

The vector of a smaller pyramid is a prefix of that of a larger one, and a smaller draw of patches
is a prefix of a larger one. The models' encoders may therefore differ in `levels` or, at level 0,
in `n_patches`; their heads may differ in any way.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from fvrepro._typing import Float32Array, Float64Array, ImageArray, IndexArray
from fvrepro.extensions.kernels.prefixes import encode_prefixes
from fvrepro.method.design import DesignMatrix
from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.method.linear import compute_linear_scores
from fvrepro.method.pyramid import REGIONS, get_regions
from fvrepro.method.sampling import Survey
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.encoding import map_batches
from fvrepro.pipeline.head import Head
from fvrepro.pipeline.novelty import fit_novelty_detector
from fvrepro.pipeline.targets import Targets
from fvrepro.runtime.memory import allocate_vectors
from fvrepro.runtime.threads import compute_image_batch_size, run_in_batches

Models = Sequence[ImageClassifier]


class TopPredictions(NamedTuple):
    labels: NDArray[Any]  # (n_images,)
    confidence: Float64Array  # (n_images,) the label's probability; NaN if it is not computed


def get_shared_encoder(model: Any) -> PatchFisherEncoder | None:
    """Return an encoder whose parameters are equal for all models that can share an encoding.

    It is for comparison, not for fitting. None means that `model` must be fitted separately.
    """
    if type(model) is not ImageClassifier or type(model.encoder) is not PatchFisherEncoder:
        return None
    if model.mirror or model.is_calibrated or model.image_size is not None:
        return None
    encoder: PatchFisherEncoder = clone(model.encoder)
    if encoder.levels == 0 and encoder.n_patches is not None:
        return encoder.set_params(n_patches=0)  # 0 is invalid, so it can stand for any count
    return encoder.set_params(levels=0)


def fit_together(
    models: Sequence[Any],
    images: ImageArray,
    labels: NDArray[Any],
    groups: IndexArray | None = None,
    *,
    fit_novelty: bool = True,
) -> None:
    """Fit one estimator, or several with equal `get_shared_encoder`, with the results of `fit`.

    `fit_novelty=False` saves time if `flag_unfamiliar` will not be called.
    """
    if len(models) == 1:
        takes_groups = groups is not None and has_fit_parameter(models[0], "groups")
        models[0].fit(images, labels, **({"groups": groups} if takes_groups else {}))
        return
    for model in models:
        model.encoder.check_parameters()
        model.check_parameters()
    _, images, targets = models[0].prepare_training_set(images, labels, groups=groups)
    survey = models[0].make_encoder().survey(images)
    for same_codebooks in _group_models(models, partial(_get_codebook_key, images=images)).values():
        largest_encoder = same_codebooks[-1].make_encoder().fit(survey)
        by_count = _group_models(same_codebooks, lambda model: model.encoder.n_patches)
        vectors_by_count = _encode_patch_counts(largest_encoder, survey, list(by_count))
        for same_count, vectors in zip(by_count.values(), vectors_by_count, strict=True):
            _fit_heads(same_count, largest_encoder, vectors, targets, fit_novelty)


def predict_together(models: Sequence[Any], images: ImageArray) -> list[TopPredictions]:
    """Apply the `models` of one `fit_together`, encoding `images` once per set of codebooks."""
    first = models[0]
    if len(models) == 1:
        if type(first) is ImageClassifier and first.head.predicts_from_scores:
            return [_convert_scores(first.head, first.compute_scores(images))]
        return [_wrap_labels(first.predict(images))]  # probabilities would need a second pass
    survey = first.encoder_.survey(first.prepare_images(images))
    by_codebooks = _group_models(models, lambda model: id(model.encoder_.vocabularies_[0].gmm))
    predictions: dict[ImageClassifier, TopPredictions] = {}
    for same_codebooks in by_codebooks.values():
        predictions |= _predict_with_codebooks(same_codebooks, survey)
    return [predictions[model] for model in models]


def _group_models(
    models: Models, get_key: Callable[[ImageClassifier], Hashable]
) -> dict[Any, list[ImageClassifier]]:
    """Group `models` by key. Groups and their members are in order of `n_patches` and `levels`."""
    groups: dict[Any, list[ImageClassifier]] = {}
    for model in sorted(models, key=lambda m: (m.encoder.n_patches or 0, m.encoder.levels)):
        groups.setdefault(get_key(model), []).append(model)
    return groups


def _get_codebook_key(model: ImageClassifier, images: ImageArray) -> tuple[int, int, int]:
    """Return the values through which `n_patches` affects the codebook of level 0."""
    encoder = model.encoder
    sampler = encoder.make_sampler(REGIONS[0], images.shape[1:3], seed=0)
    # With a saliency function, `n_patches` also determines how many tied positions are candidates.
    tie_limit = sampler.n_patches if callable(encoder.saliency) else 0
    return sampler.n_candidates, encoder.count_training_patches(sampler, len(images)), tie_limit


def _encode_patch_counts(
    encoder: PatchFisherEncoder, survey: Survey, patch_counts: Sequence[int | None]
) -> Float32Array:
    """Return the vectors for each value of `n_patches`: (n_counts, n_images, n_features).

    `patch_counts` increase up to that of `encoder`, and `survey` has its saliency.
    """
    vectors = allocate_vectors(len(patch_counts) * len(survey), encoder.n_features_out_)
    vectors = vectors.reshape(len(patch_counts), len(survey), -1)
    if encoder.sampling == "dense":
        patch_counts = [None] * len(patch_counts)

    def encode_batch(rows: slice) -> None:
        batch = survey[rows]
        for vocabulary in encoder.vocabularies_:
            corners, limit = vocabulary.sampler(batch), vocabulary.sampler.n_patches
            lengths = np.array([min(count or limit, limit) for count in patch_counts], np.int32)
            for i, out in enumerate(vectors[:, rows, vocabulary.columns].swapaxes(0, 1)):
                points = vocabulary.space.project_patches(batch.images[i], corners[i])
                encode_prefixes(points, lengths, vocabulary.mixture, encoder.cutoff_, out)

    batch_size = compute_image_batch_size(encoder.image_size_)
    run_in_batches(encode_batch, len(survey), batch_size, encoder.n_jobs)
    return vectors


def _derive_encoder(model: ImageClassifier, largest: PatchFisherEncoder) -> PatchFisherEncoder:
    """Return the encoder of `model`, fitted by taking the codebooks of `largest`."""
    encoder: PatchFisherEncoder = model.make_encoder()
    vocabularies = largest.vocabularies_[: len(get_regions(encoder.levels))]
    seeds = [vocabulary.sampler.seed for vocabulary in vocabularies]
    return encoder.set_fitted_state(largest.preparation_, largest.image_size_, seeds, vocabularies)


def _fit_heads(
    models: Models,
    largest_encoder: PatchFisherEncoder,
    vectors: Float32Array,
    targets: Targets,
    fit_novelty: bool,
) -> None:
    """Fit `models`, whose vectors are prefixes of `vectors` (n_images, n_features)."""
    design, linear_fits = DesignMatrix.from_vectors(vectors, cache_grams=True), []
    fitted_states = []
    for same_levels in _group_models(models, lambda model: model.encoder.levels).values():
        encoder = _derive_encoder(same_levels[0], largest_encoder)
        prefix = np.ascontiguousarray(vectors[:, : encoder.n_features_out_])
        novelty = fit_novelty_detector(prefix, targets) if fit_novelty else None
        for model in same_levels:
            if model.head.is_linear:
                head = model.head.fit_selector(prefix, targets.labels)
                columns = design.select_columns(head.get_support(prefix.shape[1]))
                linear_fits.append((columns, head.classifier))
            else:  # another library's estimator may modify its input
                head = model.head.fit(prefix.copy(), targets)
            fitted_states.append((model, encoder, head, novelty))
        del prefix  # release it before the next is allocated
    # In order of column count, so that each Gram matrix can extend a cached one.
    for columns, classifier in sorted(linear_fits, key=lambda fit: fit[0].shape):
        classifier.fit_design(columns, targets.labels, targets.weights)
    for model, encoder, head, novelty in fitted_states:
        model.set_fitted_state(encoder.preparation_, encoder, head, novelty=novelty)


def _wrap_labels(labels: NDArray[Any]) -> TopPredictions:
    return TopPredictions(labels, np.full(len(labels), np.nan))


def _convert_scores(head: Head, scores: Float64Array) -> TopPredictions:
    labels, probabilities = head.convert_scores(scores)
    if probabilities is None:
        return _wrap_labels(labels)
    return TopPredictions(labels, probabilities.max(axis=1))


class _HeadStack:
    """Heads on prefixes of the same vectors. One matrix product scores all the linear ones."""

    def __init__(self, models: Models, n_features: int) -> None:
        self.linear_models = [model for model in models if model.head.is_linear]
        self.other_models = [model for model in models if not model.head.is_linear]
        self.shape = len(self.linear_models), len(models[0].classes_)
        coef, intercept = np.zeros((*self.shape, n_features), np.float32), np.zeros(self.shape)
        for i, model in enumerate(self.linear_models):
            coef[i, :, : model.encoder_.n_features_out_], intercept[i] = model.head.affine_map
        self.affine_map = coef.reshape(-1, n_features), intercept.ravel()

    def predict(self, vectors: Float32Array) -> dict[ImageClassifier, TopPredictions]:
        scores = compute_linear_scores(vectors, *self.affine_map).reshape(len(vectors), *self.shape)
        predictions = {
            model: _convert_scores(model.head, scores[:, i])
            for i, model in enumerate(self.linear_models)
        }
        for model in self.other_models:
            prefix = vectors[:, : model.encoder_.n_features_out_].copy()
            labels = model.classifier_.predict(model.head.select_features(prefix))
            predictions[model] = _wrap_labels(labels)
        return predictions


def _predict_with_codebooks(
    models: Models, survey: Survey
) -> dict[ImageClassifier, TopPredictions]:
    """Apply `models` that share the codebooks of the last one, a batch of images at a time."""
    largest_encoder = models[-1].encoder_
    by_count = _group_models(models, lambda model: model.encoder.n_patches)
    stacks = [_HeadStack(group, largest_encoder.n_features_out_) for group in by_count.values()]

    def predict_batch(encoder: Any, batch: Survey) -> dict[ImageClassifier, TopPredictions]:
        predictions: dict[ImageClassifier, TopPredictions] = {}
        vectors_by_count = _encode_patch_counts(encoder, batch, list(by_count))
        for stack, vectors in zip(stacks, vectors_by_count, strict=True):
            predictions |= stack.predict(vectors)
        return predictions

    batches = map_batches(largest_encoder, survey, predict_batch)
    return {
        model: TopPredictions(
            np.concatenate([batch[model].labels for batch in batches]),
            np.concatenate([batch[model].confidence for batch in batches]),
        )
        for model in models
    }
