"""Synthetic images whose groups are known."""

import numpy as np
from PIL import Image


def draw_scene(random, side=64):
    """Return random rectangles, which say nothing about any label."""
    image = np.full((side, side, 3), random.integers(256, size=3), np.uint8)
    for top, left, height, width in random.integers(side, size=(40, 4)):
        image[top : top + 4 + height // 3, left : left + 4 + width // 3] = random.integers(
            256, size=3
        )
    return image


def draw_clip(random, n_frames=4):
    """Return frames of 96 x 96 pixels that pan over one scene."""
    scene = draw_scene(random, 96 + n_frames)
    return [scene[index // 2 : index // 2 + 96, index : index + 96] for index in range(n_frames)]


def save_images(directory, images, prefix="", suffix=".png"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{prefix}{index}{suffix}")
