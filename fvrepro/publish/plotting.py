"""The book's plots, in one colour-blind-safe style. Importing this module sets the style."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from numpy.typing import NDArray

# Okabe and Ito's palette.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#666666")
BLUE, ORANGE, GREEN, RED, PINK, GRAY = COLORS
MARKERS = "os^Dv*"  # so that colour is never the only cue
FIGURE_WIDTH = 5.6  # inches: narrow enough for the text to be legible on a phone

mpl.rcParams.update(
    {
        "axes.prop_cycle": mpl.rcsetup.cycler(color=COLORS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 11,
        "font.size": 11,
        "figure.constrained_layout.use": True,
        "figure.dpi": 110,
        "figure.facecolor": "white",
        "figure.figsize": (FIGURE_WIDTH, 3.3),
        "image.cmap": "cividis",
        "image.interpolation": "nearest",
        "legend.frameon": False,
        "text.parse_math": False,  # class names may hold dollar signs
    }
)


def create_axes_grid(n_rows: int, n_columns: int, height: float, **options: Any) -> list[Axes]:
    """Create a figure of the book's width and `height` inches, and return its axes row by row."""
    _, axes = plt.subplots(
        n_rows, n_columns, figsize=(FIGURE_WIDTH, height), squeeze=False, **options
    )
    return list(axes.flat)


def plot_image(axes: Axes, image: NDArray[Any], title: str = "", **options: Any) -> None:
    """Draw an image without ticks or a frame. `options` go to ``imshow``."""
    axes.imshow(image, **options)
    axes.set_title(title)
    axes.set_axis_off()


def tile_images(
    images: NDArray[Any] | Sequence[NDArray[Any]], n_columns: int, gap: int = 1
) -> NDArray[np.uint8]:
    """Arrange (n, height, width, 3) images in rows, with `gap` white pixels between them."""
    padding = (0, -len(images) % n_columns), (0, gap), (0, gap), (0, 0)
    padded = np.pad(np.asarray(images, np.uint8), padding, constant_values=255)
    _, height, width, _ = padded.shape
    rows = padded.reshape(-1, n_columns, height, width, 3).transpose(0, 2, 1, 3, 4)
    return rows.reshape(-1, n_columns * width, 3)[:-gap, :-gap]


def make_class_labels(names: Sequence[str]) -> list[str]:
    """Return the names if a plot can draw all of them in full, and otherwise "#1", "#2", …"""
    font = mpl.font_manager.get_font(mpl.font_manager.findfont("DejaVu Sans"))
    code_points = set(map(ord, "".join(names)))
    # The scripts after Cyrillic need text shaping.
    has_glyphs = all(code < 0x530 and font.get_char_index(code) for code in code_points)
    if has_glyphs and len(names) <= 20 and all(len(name) <= 20 for name in names):
        return list(names)
    return [f"#{number}" for number in range(1, len(names) + 1)]
