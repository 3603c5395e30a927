"""The descriptors of the baselines chapter, against the libraries that define them."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from skimage import feature

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def chapter():
    cells = nbformat.read(TESTS.parent / "notebooks" / "09b_rivals.ipynb", 4).cells
    (source,) = (cell.source for cell in cells if "def compute_sift(" in cell.source)
    namespace = {"np": np}
    exec(source, namespace)
    return namespace


@pytest.mark.parametrize("cell_size", [2, 3, 4])
def test_sift_matches_vlfeat(chapter, cell_size):
    frozen = np.load(TESTS / "data" / "vlfeat.npz")
    actual = chapter["compute_sift"](np.dstack([frozen["grey"]] * 3), cell_size)
    # VLFeat approximates the arctangent and the square root.
    np.testing.assert_allclose(actual, frozen[f"sift_{cell_size}"], atol=6e-3)


@pytest.mark.parametrize("cell_size", [3, 4, 6])
def test_hog_matches_scikit_image(chapter, cell_size):
    image = np.random.default_rng(0).integers(0, 256, (36, 48, 3), np.uint8)
    blocks = feature.hog(image, 9, (cell_size,) * 2, (3, 3), channel_axis=2, feature_vector=False)
    actual = chapter["compute_hog"](image, cell_size).reshape((36 - 3 * cell_size) // 2 + 1, -1, 81)
    stride = np.lcm(cell_size, 2)  # of the windows that lie on both grids
    expected = blocks[:: stride // cell_size, :: stride // cell_size].reshape(-1, 81)
    np.testing.assert_allclose(
        actual[:: stride // 2, :: stride // 2].reshape(-1, 81), expected, atol=1e-5
    )
