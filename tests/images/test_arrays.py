"""Arrays of any layout and dtype convert to uint8 RGB, or raise a specific error."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fvrepro.images.preparation import Preparation, convert_images

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 10, 12, 3), dtype=np.uint8)
EQUIVALENT_INPUTS = {
    "float 0-1": PIXELS / 255,
    "float16 0-1": (PIXELS / 255).astype(np.float16),
    "float 0-255": PIXELS.astype(np.float32),
    "int64": PIXELS.astype(np.int64),
    "channels first": PIXELS.transpose(0, 3, 1, 2),
    "column-major": np.asfortranarray(PIXELS),
    "list of arrays": list(PIXELS),
    "generator": (image for image in PIXELS),
    "nested lists": PIXELS.tolist(),
    "mixed types": [PIXELS[0], PIXELS[1] / 255, PIXELS[2].astype(float)],
    "pillow": [Image.fromarray(image) for image in PIXELS],
    "0-1 among 0-255": [PIXELS[0] / 255, PIXELS[1] / 1, PIXELS[2] / 1],
    "16-bit": PIXELS.astype(np.uint16) * 257,
    "opaque RGBA": np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)], constant_values=255),
}
INVALID_INPUTS = {
    "NaN": (np.where(PIXELS.max() == PIXELS, np.nan, PIXELS), "NaN"),
    "standardised": (PIXELS / 128 - 1, "from 0 to 1"),
    "overshooting 0-1": (PIXELS / 250, "from 0 to 1"),
    "10-bit": (PIXELS.astype(np.uint16) * 4, "0 to 255"),
    "one image": (PIXELS[0], r"\[image\]"),
    "flattened": (PIXELS.reshape(3, -1), "batch"),
    "mixed sizes": ([PIXELS[0], PIXELS[1, :8]], "one shape"),
    "empty": ([], "no images"),
    "paths": (["a.png", "b.png"], "a.png cannot be read"),
}


@pytest.mark.parametrize("name", EQUIVALENT_INPUTS)
def test_equivalent_inputs_give_the_same_pixels(name):
    images = convert_images(EQUIVALENT_INPUTS[name])
    assert_array_equal(images, PIXELS, strict=True)
    assert images.flags.c_contiguous


@pytest.mark.parametrize("grey", [PIXELS[..., 0], PIXELS[..., :1], PIXELS[:, None, ..., 0] / 255])
def test_grey_fills_all_three_channels(grey):
    assert_array_equal(convert_images(grey), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("name", INVALID_INPUTS)
def test_invalid_input_raises_with_the_cause(name):
    images, cause = INVALID_INPUTS[name]
    with pytest.raises(ValueError, match=cause):
        convert_images(images)


def test_palette_image_gives_its_colours():
    image = Image.fromarray(PIXELS[0]).convert("P")
    assert_array_equal(convert_images([image])[0], image.convert("RGB"))


@pytest.mark.parametrize("size", [None, (10, 12)])
@pytest.mark.parametrize(("foreground", "background"), [(255, 0), (0, 255)])
def test_shape_on_transparency_contrasts_with_its_background(size, foreground, background):
    is_opaque = PIXELS[..., :1] > 127
    rgba = np.concatenate([np.full_like(PIXELS, foreground), np.uint8(255) * is_opaque], axis=3)
    expected = np.where(is_opaque, foreground, background).repeat(3, axis=3)
    for sources in rgba, rgba / 255, [Image.fromarray(image) for image in rgba]:
        assert_array_equal(Preparation(size, None).apply(sources), expected)
