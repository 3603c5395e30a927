"""The similarity of each pixel's colour to a set of reference colours."""

import numpy as np

from fvrepro._typing import Float32Array
from fvrepro.method.kernels import kernel


@kernel
def compute_mean_similarity(
    planes: Float32Array, colors: Float32Array, epsilon: float
) -> Float32Array:
    """Return the mean of 1 / (squared distance + epsilon) over `colors` (n, 3, n_colors).

    `planes` has shape (n, 3, n_pixels), and the result (n, n_pixels).
    """
    n_images, _, n_pixels = planes.shape
    similarities = np.zeros((n_images, n_pixels), np.float32)
    offset, weight = np.float32(epsilon), np.float32(1 / colors.shape[2])
    for image in range(n_images):
        first, second, third = planes[image, 0], planes[image, 1], planes[image, 2]
        sums = similarities[image]
        for j in range(colors.shape[2]):
            a, b, c = colors[image, :, j]
            for i in range(n_pixels):
                u, v, w = first[i] - a, second[i] - b, third[i] - c
                sums[i] += weight / (u * u + v * v + w * w + offset)
    return similarities
