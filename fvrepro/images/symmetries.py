"""The eight symmetries of a square: its flips and quarter turns."""

from typing import Any

from numpy.typing import NDArray

IDENTITY, HORIZONTAL_FLIP = 0, 1
SYMMETRIES = range(8)  # the bits mean a horizontal flip, a vertical flip and a transposition


def apply_symmetry(images: NDArray[Any], symmetry: int) -> NDArray[Any]:
    """Return a transformed view of `images` (n, height, width, ...)."""
    images = images.swapaxes(1, 2) if symmetry & 4 else images
    return images[:, :: -1 if symmetry & 2 else 1, :: -1 if symmetry & 1 else 1]
