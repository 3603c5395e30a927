"""Draw an attribution map over its image, without Matplotlib, which is slow to import."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fvrepro._typing import ImageArray

_POSITIVE_COLOR, _NEGATIVE_COLOR = (255, 140, 0), (0, 114, 178)  # colour-blind-safe orange and blue
_MIN_SIDE = 192


def render_evidence(image: ImageArray, evidence: NDArray[Any]) -> ImageArray:
    """Return `image` beside a grey copy that is orange where `evidence` is positive, else blue."""
    gray = np.asarray(Image.fromarray(image).convert("L"))[..., None] * 0.6 + 60
    opacity = np.abs(evidence)[..., None] / (np.quantile(np.abs(evidence), 0.995) or 1)
    color = np.where(evidence[..., None] > 0, _POSITIVE_COLOR, _NEGATIVE_COLOR)
    overlay = gray + 0.85 * opacity.clip(0, 1) * (color - gray)
    zoom = -(-_MIN_SIDE // max(evidence.shape))
    return np.hstack([image, overlay.astype(np.uint8)]).repeat(zoom, 0).repeat(zoom, 1)
