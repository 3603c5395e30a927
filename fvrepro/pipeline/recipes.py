"""The recipes: the paper's classifier, and our own."""

from dataclasses import replace
from functools import partial
from typing import Any

from fvrepro._typing import ImageSize
from fvrepro.extensions.channels import Channel, ChannelEncoder
from fvrepro.extensions.ridge import RidgeClassifier
from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.method.selection import MutualInfoSelector
from fvrepro.method.softmax import SoftmaxClassifier
from fvrepro.pipeline import RECIPES
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.runtime.checks import check_choice

# Chosen on STL-10's training images alone.
_make_channel = partial(Channel, figure=True)
_COLOUR = _make_channel("colour", patch_size=4, n_dims=30, n_components=128, contrast=200)
_GRADIENTS = _make_channel(
    "gradients", 3, 30, n_components=128, subsample=3, dilation=2, contrast=1
)
FAST_CHANNELS = (
    replace(_COLOUR, n_components=32, stride=2),
    replace(_GRADIENTS, n_components=64),
    _make_channel("ridges", patch_size=3, n_dims=30, n_components=64, contrast=0.3),
    _make_channel("edges", patch_size=3, n_dims=62, n_components=32, subsample=3, contrast=0.9),
)
BEST_CHANNELS = (
    _COLOUR,
    _GRADIENTS,
    _make_channel("ridges", patch_size=3, n_dims=46, n_components=128, contrast=0.3),
    _make_channel("edges", patch_size=4, n_dims=62, n_components=64, contrast=0.9),
    _make_channel("ridges", patch_size=3, n_dims=46, n_components=128, dilation=2, contrast=0.3),
    _make_channel("edges", patch_size=3, n_dims=62, n_components=128),
    _make_channel("grey", patch_size=5, n_dims=14, contrast=200),
    _make_channel("silhouette", 3, 30, n_components=64, subsample=3, dilation=3, contrast=0.3),
)

# Chosen on photographs of magnetic tiles and steel surfaces.
_make_invariant = partial(Channel, n_components=32, invariant=True)
_make_normalized = partial(_make_invariant, normalize_brightness=True)
TEXTURE_CHANNELS = (
    _make_normalized("ridges", 3, 32, n_components=64, side=192, contrast=0.3),
    _make_normalized("gradients", 3, 64, side=144, subsample=3, contrast=1, balance=False),
    _make_normalized("edges", 2, 48, contrast=0.3, balance=False),
    _make_invariant("colour", 4, 16, stride=2),
)
_RECIPE_CHANNELS: dict[str, list[tuple[Channel, ...]]] = {
    "fast": [FAST_CHANNELS],
    "best": [BEST_CHANNELS],
    "texture": [TEXTURE_CHANNELS],
    "auto": [FAST_CHANNELS, TEXTURE_CHANNELS],
}


def make_classifier(
    recipe: str = "paper",
    random_state: Any = 0,
    *,
    image_size: int | ImageSize | None = None,
    n_jobs: int | None = -1,
) -> ImageClassifier:
    """Return an unfitted classifier on images.

    Parameters
    ----------
    recipe : {"paper", "fast", "best", "texture", "auto"}
        ``"paper"`` is the faithful reproduction, keeping 70% of the dimensions. The others are
        ours: dense patches of pixels, gradients and lines, and a ridge classifier that counts
        rare classes as much as common ones. ``"fast"`` and the slower ``"best"`` suit upright
        objects, and train on horizontal flips where that helps. ``"texture"`` suits surfaces,
        cells and scans: it ignores flips and quarter turns, and uses 96 to 192 pixels a side.
        ``"auto"`` fits ``"fast"`` and ``"texture"``, and keeps the one that predicts held-out
        training images better. All give calibrated probabilities.
    random_state : int, RandomState or None
        Seeds the draws of patches, and EM.
    image_size : int, (height, width) or None
        The size at which images are read and encoded; see :class:`ImageClassifier`.
    n_jobs : int or None
        Threads; -1 uses every core.

    Examples
    --------
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> model = fvrepro.make_classifier("fast").fit(data.train_images[:45], data.train_labels[:45])
    >>> model.predict(data.test_images[:3]).shape
    (3,)
    """
    check_choice("recipe", recipe, RECIPES)
    if recipe == "paper":
        return ImageClassifier(
            PatchFisherEncoder(n_jobs=n_jobs, random_state=random_state),
            SoftmaxClassifier(),
            selector=MutualInfoSelector(0.7, n_jobs=n_jobs),
            calibrate=True,
            image_size=image_size,
        )
    encoders = [
        ChannelEncoder(channels, n_jobs=n_jobs, random_state=random_state)
        for channels in _RECIPE_CHANNELS[recipe]
    ]
    return ImageClassifier(
        encoders if len(encoders) > 1 else encoders[0],
        RidgeClassifier("auto", deflation=0.5 if recipe == "best" else 0.0),
        mirror=False if recipe == "texture" else "auto",
        class_weight="balanced",
        calibrate="matrix",
        image_size=image_size,
    )


def find_recipe_name(encoder: Any) -> str | None:
    """Return "fast", "best" or "texture" if `encoder` has that recipe's channels, at any size."""
    channels = [replace(each, side=96) for each in getattr(encoder, "channels", ())]
    for name in "fast", "best", "texture":
        if channels == [replace(each, side=96) for each in _RECIPE_CHANNELS[name][0]]:
            return name
    return None
