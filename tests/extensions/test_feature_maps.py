"""Feature maps and the foreground, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import correlate
from scipy.spatial.distance import cdist
from scipy.stats import hmean

from fvrepro.extensions.feature_maps import POOLED_SOURCES, compute_maps, estimate_foreground
from fvrepro.images.interpolation import resample_maps


def rectify_planes(planes):
    return list(np.maximum(planes, 0))


def compute_gradient(plane):
    """Return the derivatives in x and y."""
    return np.array(np.gradient(plane)[::-1])


def compute_orientations(luminance):
    dx, dy = compute_gradient(luminance)
    angles = np.arctan2(dy, dx) - np.arange(8)[:, None, None] * np.pi / 4
    return rectify_planes(np.hypot(dx, dy) * (np.cos(angles) - 0.5**0.5) / (1 - 0.5**0.5))


def compute_lines(luminance):
    diagonal = np.diag([1, -2, 1])
    filters = [[1, -2, 1]], [[1], [-2], [1]], diagonal / 2, diagonal[::-1] / 2
    responses = np.array([correlate(luminance, each, mode="nearest") for each in filters])
    return np.array(rectify_planes(responses) + rectify_planes(-responses))


def convert_to_opponent_colors(image):
    red, green, blue = image.transpose(2, 0, 1).astype(float)
    return (red + green + blue) / 3**0.5, (red - green) / 2**0.5, (red + green - 2 * blue) / 6**0.5


def compute_boundary_distance(image):
    luminance, red_green, yellow_blue = convert_to_opponent_colors(image)
    planes = np.array([luminance, 2 * red_green, 2 * yellow_blue])
    thumbnail = resample_maps(planes, (12, 12)).T
    border = np.vstack([thumbnail[0], thumbnail[-1], thumbnail[1:-1, 0], thumbnail[1:-1, -1]])
    squared_distances = cdist(planes.reshape(3, -1).T, border, "sqeuclidean")
    return hmean(squared_distances + 50, axis=1).reshape(luminance.shape) ** 0.5


@pytest.mark.parametrize("source", POOLED_SOURCES)
@pytest.mark.parametrize(
    ("size", "subsample"),
    [((8, 8), 1), ((25, 25), 2), ((48, 48), 3), ((9, 70), 2), ((50, 13), 3), ((8, 768), 2)],
)
def test_pooled_maps_match_their_definitions(source, size, subsample):
    images = np.random.default_rng(size).integers(256, size=(2, *size, 3), dtype=np.uint8)
    luminance, *chroma = convert_to_opponent_colors(images[1])
    chroma_gradients = np.vstack([compute_gradient(plane) for plane in chroma])
    planes = {
        "gradients": compute_orientations(luminance),
        "ridges": compute_lines(luminance) / 2,
        "edges": [
            *compute_orientations(luminance),
            *rectify_planes(chroma_gradients),
            *rectify_planes(-chroma_gradients),
            *compute_lines(luminance) / 4,
        ],
        "silhouette": compute_orientations(30 * compute_boundary_distance(images[1]) ** 0.5),
    }[source]
    is_orientation_map = source in ("gradients", "silhouette")
    map_size = size[0] // subsample, size[1] // subsample
    expected = resample_maps(np.array(planes), map_size, 2 if is_orientation_map else 1.5)
    actual = compute_maps(images, source, size, subsample)[1].transpose(2, 0, 1)
    assert_allclose(actual**2 if is_orientation_map else np.expm1(actual), expected, atol=2e-3)


@pytest.mark.parametrize(("dy", "dx", "orientation"), [(0, 2, 0), (2, 2, 1), (2, 0, 2), (0, -2, 4)])
def test_ramp_has_a_response_only_in_its_own_orientation(dy, dx, orientation):
    rows, columns = np.mgrid[:24, :24]
    ramp = np.repeat((100 + dy * rows + dx * columns)[None, ..., None], 3, axis=3)
    expected = np.eye(8)[orientation] * np.sqrt(3) * np.hypot(dy, dx)
    maps = compute_maps(ramp.astype(np.uint8), "gradients", (24, 24), 2)
    assert_allclose(maps[0, 5, 5] ** 2, expected, atol=1e-3)


@pytest.mark.parametrize("size", [(96, 96), (30, 70)])
@pytest.mark.parametrize(("top", "left"), [(0.2, 0.2), (0.45, 0.5)])
def test_foreground_covers_a_rectangle_that_differs_from_the_background(size, top, left):
    def make_mask(height, width):
        y, x = np.mgrid[:height, :width] + 0.5
        return (abs(y / height - top - 0.15) < 0.15) & (abs(x / width - left - 0.15) < 0.15)

    image = np.full((*size, 3), [90, 140, 250], np.uint8)
    image[size[0] // 2 :] = 40, 130, 30
    image[make_mask(*size)] = 180, 60, 50
    (tiers,) = estimate_foreground(image[None])
    assert (tiers[make_mask(48, 48)] == 2).all()
    assert_allclose(np.bincount(tiers.ravel()) / tiers.size, [0.5, 0.25, 0.25], atol=0.01)


def test_foreground_of_a_constant_image_is_its_center():
    (tiers,) = estimate_foreground(np.zeros((1, 48, 48, 3), np.uint8))
    radii = np.hypot(*np.mgrid[:48, :48] - 23.5)
    assert (tiers[radii < 13] == 2).all() and (tiers[radii > 20] == 0).all()
