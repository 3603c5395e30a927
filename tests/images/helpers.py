"""Test images, and functions that write and read them."""

import numpy as np
from PIL import Image
from skimage import data

from fvrepro.images.preparation import Preparation

RED = Image.new("RGB", (32, 32), (255, 0, 0))
RAMP = np.tile(np.arange(256), (8, 1))
PHOTO = data.astronaut()[:480:4, ::4].copy()  # 120 x 128, with values from 0 to 255
PHOTO_10_BIT = PHOTO.astype("u2") * 4 + PHOTO // 64


def read_pixels(path, size=None):
    return Preparation.learn([path], size)[1][0].astype(int)


def save_and_read(tmp_path, image, name, size=None, **options):
    image.save(tmp_path / name, **options)
    return read_pixels(tmp_path / name, size or image.size[::-1])


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif
