"""The scikit-learn base classes of the estimators that take images."""

from typing import Any

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from fvrepro.images.preparation import Preparation


class ImageEstimator(BaseEstimator):
    """An estimator whose `preparation_` converts new images as it did the training images."""

    preparation_: Preparation

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        encoder = state.get("encoder_", self)
        if "preparation_" not in state and hasattr(encoder, "colour_"):  # pickled by 0.1.0
            self.preparation_ = Preparation(None, None, encoder.colour_)


class FisherEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ImageEstimator):
    """A transformer from images to float32 vectors of shape (n_images, n_features_out_)."""

    n_features_out_: int
    n_jobs: int | None

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
