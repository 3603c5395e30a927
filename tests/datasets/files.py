"""Helpers that write image files and inspect tables."""

import re
import shlex

import numpy as np
from PIL import Image

RED_IMAGE = Image.new("RGB", (40, 40), (255, 0, 0))


def save_png(path, image=RED_IMAGE):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, "PNG")


def touch_files(root, relative_paths):
    """Create empty files, which suffice for `read_table`, and return `root`."""
    root.mkdir(parents=True, exist_ok=True)
    for relative_path in relative_paths:
        (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (root / relative_path).touch()
    return root


def touch_images(root, counts):
    """Create `counts[directory]` empty PNG files in each directory, and return `root`."""
    for directory, count in counts.items():
        touch_files(root / directory, [f"{index}.png" for index in range(count)])
    return root


def write_images(root, counts, suffix="png"):
    """Write `counts[directory]` distinct 40 x 40 images in each directory, and return `root`."""
    rng = np.random.default_rng(0)
    for directory, count in counts.items():
        (root / directory).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            coarse_image = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
            coarse_image.resize((40, 40)).save(root / directory / f"{index}.{suffix}")
    return root


def get_column(table, name):
    """Return {relative POSIX path: value} for a column of an `ImageTable`."""
    paths = (path.relative_to(table.root).as_posix() for path in table.rows["path"])
    return dict(zip(paths, table.rows[name], strict=True))


def parse_option(message, option):
    """Return the value of `option` in `message`, as a shell would pass it."""
    return shlex.split(re.search(f"{option} ('[^']*')", str(message))[1])[0]
