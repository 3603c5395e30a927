"""An encoder, a selector and a classifier, as one estimator on images."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from fvrepro._typing import BoolArray, Float32Array, Float64Array, ImageArray, ImageSize, IndexArray
from fvrepro.extensions.channels import ChannelEncoder
from fvrepro.images.duplicates import find_duplicates
from fvrepro.images.preparation import Preparation
from fvrepro.method.base import ImageEstimator
from fvrepro.method.linear import check_weights, to_decision_values
from fvrepro.pipeline.attribution import compute_attribution_maps, supports_attribution
from fvrepro.pipeline.calibration import fit_calibration
from fvrepro.pipeline.encoding import map_vectors
from fvrepro.pipeline.fitting import fit_best_model
from fvrepro.pipeline.head import Head, Reencode
from fvrepro.pipeline.novelty import NoveltyDetector
from fvrepro.pipeline.partitions import find_dominant_groups, merge_partitions, replace_groups
from fvrepro.pipeline.resolution import (
    choose_native_size,
    is_invariant,
    resize_channels,
)
from fvrepro.pipeline.targets import Targets
from fvrepro.runtime.checks import check_choice, check_classes, check_image_size


class Predictions(NamedTuple):
    labels: NDArray[Any]  # (n_images,)
    probabilities: Float64Array | None  # (n_images, n_classes), if the model has any
    unfamiliar: BoolArray | None  # (n_images,), if the model has a novelty detector


def _has_method(name: str) -> Callable[["ImageClassifier"], bool]:
    return lambda model: model.is_calibrated or hasattr(model.head.classifier, name)


def _is_explainable(model: "ImageClassifier") -> bool:
    encoders = [model.encoder_] if hasattr(model, "encoder_") else model.encoders
    return model.head.is_linear and all(map(supports_attribution, encoders))


def _encode_groups(
    groups: ArrayLike | None, images: ImageArray, labels: NDArray[Any]
) -> IndexArray:
    """Convert `groups` to indices. Without them, near-duplicates form the groups."""
    if groups is None:
        copies = find_duplicates(images, labels)
        # A fixed camera can make a whole class near-duplicates, and then none could be held out.
        is_dominant, _ = find_dominant_groups(
            copies.near, np.unique(labels, return_inverse=True)[1]
        )
        return replace_groups(copies.near, is_dominant, copies.identical)
    check_consistent_length(images, groups)
    names = column_or_1d(groups)
    if any(name is None or name != name for name in names):
        raise ValueError("groups contains None or NaN; give each such image a group of its own")
    return merge_partitions(names.astype(str))


class ImageClassifier(ClassifierMixin, ImageEstimator):
    """Classify images: a batch array, or any mix of paths, Pillow images and arrays.

    New images are prepared exactly as in training, and encoded a batch at a time. Past a
    gigabyte, a ridge on a :class:`ChannelEncoder` quantizes its training vectors to one byte.

    Parameters
    ----------
    encoder : transformer, or list of transformers
        :class:`PatchFisherEncoder`, :class:`ChannelEncoder`, or any other that takes uint8
        images of shape (n, height, width, 3). Another may use the labels, so calibration
        fits it again in each of five folds, unless it is a ``FunctionTransformer``. From a
        list, the one with the lowest held-out loss is kept; the first wins a near tie.
    classifier : classifier on vectors
        Such as :class:`RidgeClassifier`, or any of scikit-learn's.
    selector : transformer on vectors, or None
        Such as :class:`MutualInfoSelector`.
    mirror : bool or "auto"
        Also train on each image's horizontal flip. ``"auto"`` does so if that predicts
        held-out training images better, which it does not for letters or arrows.
    class_weight : None or "balanced"
        ``"balanced"`` shifts the scores so that rare classes count as much as common ones.
        The probabilities then assume that all classes are equally common. A class of under
        five groups counts in proportion to them.
    calibrate : bool or "matrix"
        Fit a temperature, so that probabilities match the observed accuracy. ``"matrix"``
        applies matrix scaling to 3 to 100 classes that typically have five groups or more, which
        can change a prediction.
        ``mirror="auto"`` and ``class_weight`` imply calibration. All three use the scores of
        training images that were held out, each with its flip and its group.
    image_size : int, (height, width) or None
        Resize every image to this, and scale the sides of the channels so that the largest
        equals it. With None, the channels set the size. Invariant ones shrink for smaller images,
        by at most a half.

    Attributes
    ----------
    encoder_, selector_, classifier_
        The fitted parts.
    classes_ : ndarray of shape (n_classes,)
    mirror_ : bool
        Whether it trained on flips.
    preparation_
        The ``size`` to which images are resized, and the ``scale`` of deep ones.

    Examples
    --------
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> encoder = fvrepro.PatchFisherEncoder(levels=0, n_components=4)
    >>> model = fvrepro.ImageClassifier(encoder, fvrepro.SoftmaxClassifier())
    >>> model = model.fit(data.train_images[:45], data.train_labels[:45])
    >>> model.predict_proba(data.test_images[:2]).shape
    (2, 9)
    >>> model.explain(data.test_images[:2]).shape
    (2, 9, 96, 96)
    """

    def __init__(
        self,
        encoder: Any,
        classifier: Any,
        *,
        selector: Any = None,
        mirror: bool | str = False,
        class_weight: str | None = None,
        calibrate: bool | str = False,
        image_size: int | ImageSize | None = None,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.selector = selector
        self.mirror = mirror
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.image_size = image_size

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in the attributes that versions 0.1.0 and 0.2.0 lack."""
        defaults: dict[str, Any] = {"class_weight": None, "calibrate": False, "image_size": None}
        if "classifier_" in state:
            defaults |= {"mirror_": state["mirror"], "calibration_": None, "novelty_": None}
        super().__setstate__(defaults | state)

    @property
    def encoders(self) -> list[Any]:
        return self.encoder if isinstance(self.encoder, list) else [self.encoder]

    @property
    def head(self) -> Head:
        """The parts after the encoder; the fitted ones once there are any."""
        if hasattr(self, "classifier_"):
            return Head(self.selector_, self.classifier_, self.calibration_)
        return Head(self.selector, self.classifier)

    @property
    def is_calibrated(self) -> bool:
        if hasattr(self, "calibration_"):
            return self.calibration_ is not None
        return self._needs_calibration

    @property
    def _needs_calibration(self) -> bool:
        return bool(
            self.calibrate or self.class_weight or self.mirror == "auto" or self.encoders[1:]
        )

    @property
    def input_size(self) -> ImageSize | None:
        """The size at which training images are read, or None if that follows from them."""
        if self.image_size is not None:
            return check_image_size(self.image_size)
        return getattr(self.encoder, "input_size", None)

    @property
    def is_channel_ridge(self) -> bool:
        """Whether it is a ridge on unit vectors, which tolerates their quantization."""
        is_plain_ridge = Head(self.selector, self.classifier).is_plain_ridge
        return type(self.encoder) is ChannelEncoder and is_plain_ridge

    def check_parameters(self) -> None:
        check_choice("mirror", self.mirror, (False, True, "auto"))
        check_choice("class_weight", self.class_weight, (None, "balanced"))
        check_choice("calibrate", self.calibrate, (False, True, "matrix"))
        for candidate in self.make_candidates([]):
            candidate.make_encoder()  # fails if image_size is too small for a channel

    def make_candidates(self, source_sizes: ArrayLike) -> list["ImageClassifier"]:
        """Return an unfitted model for each encoder, for images of `source_sizes` (n, 2)."""
        encoders, candidates = self.encoders, []
        if not encoders:
            raise ValueError("encoder must not be an empty list")
        for encoder in encoders:
            candidate = clone(self).set_params(encoder=clone(encoder))
            if self._needs_calibration:
                candidate.set_params(calibrate=self.calibrate or True)
            if is_invariant(encoder):
                candidate.set_params(mirror=False)
                if self.image_size is None:
                    candidate.set_params(image_size=choose_native_size(encoder, source_sizes))
            candidates.append(candidate)
        return candidates

    def make_encoder(self) -> Any:
        """Return an unfitted copy of the encoder, with its channels at `image_size`."""
        encoder = clone(self.encoder)
        if self.image_size is not None and isinstance(encoder, ChannelEncoder):
            resize_channels(encoder, check_image_size(self.image_size))
        return encoder

    def prepare_training_set(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> tuple[Preparation, ImageArray, Targets]:
        """Validate the arguments of `fit`, and read the images. It needs a single encoder."""
        labels = column_or_1d(y, warn=True)
        check_classes(labels)
        n_jobs = getattr(self.encoder, "n_jobs", -1)
        preparation, images = Preparation.learn(X, self.input_size, n_jobs)
        check_consistent_length(images, labels)
        targets = Targets(labels, _encode_groups(groups, images, labels))
        if sample_weight is None:
            return preparation, images, targets
        weights = check_weights(sample_weight, len(images))
        return (
            preparation,
            images[weights > 0],
            replace(targets, sample_weight=weights)[weights > 0],
        )

    def fit_head(self, vectors: Any, targets: Targets, reencode: Reencode | None = None) -> Head:
        """Return a head fitted to `vectors`: a row for each of `targets`, then any flips' rows."""
        head = Head(self.selector, self.classifier)
        all_targets = targets.repeat_rows(np.shape(vectors)[0])
        if not self._needs_calibration:
            return head.fit(vectors, all_targets)
        head, scores = head.fit_and_cross_validate(vectors, all_targets, reencode)
        options = self.class_weight == "balanced", self.calibrate == "matrix"
        return replace(head, calibration=fit_calibration(scores[: len(targets)], targets, *options))

    def set_fitted_state(
        self,
        preparation: Preparation,
        encoder: Any,
        head: Head,
        mirror: bool = False,
        novelty: NoveltyDetector | None = None,
    ) -> Self:
        """Take these fitted parts as the result of `fit`."""
        self.preparation_, self.encoder_, self.mirror_ = preparation, encoder, mirror
        self.selector_, self.classifier_ = head.selector, head.classifier
        self.calibration_, self.classes_ = head.calibration, head.classifier.classes_
        self.novelty_ = novelty
        return self

    def copy_fitted_state(self, model: "ImageClassifier") -> Self:
        parts = model.preparation_, model.encoder_, model.head, model.mirror_, model.novelty_
        return self.set_fitted_state(*parts)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to images and their labels.

        `sample_weight` goes to the classifier. An image of weight zero is left out.

        `groups` names each image's object, such as a patient or a video. A group is held out
        as a whole for calibration and for `flag_unfamiliar`. By default, duplicates form the
        groups. :func:`load_dataset` and :func:`train_classifier` also find related images.
        """
        self.check_parameters()
        return self.copy_fitted_state(fit_best_model(self, X, y, sample_weight, groups))

    def prepare_images(self, X: Any) -> ImageArray:
        """Read and resize images as in training."""
        check_is_fitted(self)
        return self.preparation_.apply(X, getattr(self.encoder_, "n_jobs", -1))

    def _map_vectors(self, X: Any, function: Callable[[Any], Any]) -> NDArray[Any]:
        images = self.prepare_images(X)
        return np.concatenate(map_vectors(self.encoder_, images, function))

    def compute_scores(self, X: Any) -> Float64Array:
        """Return the head's scores, of shape (n, n_classes)."""
        return self._map_vectors(X, self.head.compute_scores)

    def _call_classifier(self, name: str, X: Any) -> NDArray[Any]:
        head = self.head
        method = getattr(head.classifier, name)
        return self._map_vectors(X, lambda vectors: method(head.select_features(vectors)))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return a label for each image."""
        if not self.head.predicts_from_scores:
            return self._call_classifier("predict", X)
        return self.head.convert_scores(self.compute_scores(X))[0]

    @available_if(_has_method("decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return scores of shape (n, n_classes); for two classes, (n,) in favour of the second."""
        if not self.head.predicts_from_scores:
            return self._call_classifier("decision_function", X)
        return to_decision_values(self.compute_scores(X))

    @available_if(_has_method("predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return probabilities of shape (n, n_classes). The highest is the predicted class's."""
        if not self.head.predicts_from_scores:
            return self._call_classifier("predict_proba", X)
        return np.asarray(softmax(self.compute_scores(X), axis=1))

    def flag_unfamiliar(self, X: Any) -> BoolArray:
        """Return True for each image that is unlike all training classes, of shape (n,).

        Its prediction should not be trusted, whatever its probability. About 2% of images
        that are like the training images are flagged too.
        """
        check_is_fitted(self)
        if self.novelty_ is None:
            raise ValueError(
                "flag_unfamiliar needs a model that was fitted by fvrepro 0.3.0 or later, with "
                "one of its encoders or a FunctionTransformer"
            )
        return self._map_vectors(X, self.novelty_.flag_unfamiliar)

    def predict_all(self, X: Any) -> Predictions:
        """Return the labels, the probabilities and the unfamiliar flags, from one encoding."""
        images, head, novelty = self.prepare_images(X), self.head, self.novelty_
        batches = map_vectors(
            self.encoder_,
            images,
            lambda vectors: (*head.predict(vectors), novelty and novelty.flag_unfamiliar(vectors)),
        )
        columns: Any = zip(*batches, strict=True)
        labels, *others = (None if parts[0] is None else np.concatenate(parts) for parts in columns)
        return Predictions(np.asarray(labels), *others)

    @available_if(_is_explainable)
    def explain(self, X: Any) -> Float32Array:
        """Return each pixel's evidence for each class, of shape (n, n_classes, height, width).

        A score is linear in the Fisher vector, which is a sum over patches. Each patch's term
        is spread over its pixels, so a map adds up to the class's score less its intercept.
        The maps have the size of the prepared images.
        """
        images = self.prepare_images(X)
        return compute_attribution_maps(self.encoder_, images, self.head.affine_map[0])
