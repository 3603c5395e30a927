"""One size and one intensity scale for a model, for every input type."""

import copy
import dataclasses
import json
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fvrepro import DataError
from fvrepro.images import reading
from fvrepro.images.preparation import Preparation
from fvrepro.runtime import memory

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (6, 10, 12, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
TEN_BIT = PIXELS.astype(np.uint16) * 4 + PIXELS // 64
FLOATS = RANDOM.random((4, 9, 8, 3))
RGBA = RANDOM.integers(0, 256, (4, 64, 64, 4), dtype=np.uint8)
ON_WHITE = np.rint(255 - (255 - RGBA[..., :3]) * (RGBA[..., 3:] / 255))
WIDE_IMAGES = [Image.fromarray(image).resize((200, 20)) for image in PIXELS]
INPUTS_AND_EXPECTED = {
    "floats": (FLOATS.round(1), np.rint(FLOATS.round(1).astype(np.float32) * 255)),
    "dark floats": (FLOATS / 9, np.rint(FLOATS / 9 * 255)),
    "integral floats": (PIXELS.astype(np.float32), PIXELS),
    "dark uint16": (PIXELS.astype(np.uint16) // 9, PIXELS // 9),
    "bool": (PIXELS > 99, 255 * (PIXELS > 99)),
    "grey": (PIXELS[..., 0], PIXELS[..., [0, 0, 0]]),
    "channels first": (PIXELS.transpose(0, 3, 1, 2) / 255, PIXELS),
    "RGBA": (RGBA, ON_WHITE),
    "float RGBA": (RGBA / 255, ON_WHITE),
    "mixed types": ([PIXELS[0], PIXELS[1] / 255, PIXELS[2].astype(float)], PIXELS[:3]),
    "nested lists": (PIXELS[:2].tolist(), PIXELS[:2]),
    "pillow": (WIDE_IMAGES, np.array(WIDE_IMAGES)),
}


@pytest.mark.parametrize("name", INPUTS_AND_EXPECTED)
def test_batch_and_per_image_conversion_give_the_expected_pixels(name):
    sources, expected = INPUTS_AND_EXPECTED[name]
    preparation, images = Preparation.learn(sources)
    assert (preparation.size, preparation.scale) == (expected.shape[1:3], None)
    one_by_one = preparation.apply(list(sources))
    for result in images, one_by_one, Preparation(None, None).apply(sources):
        assert_array_equal(result, expected.astype(np.uint8), strict=True)


def test_contiguous_uint8_rgb_is_not_copied():
    preparation, images = Preparation.learn(PIXELS)
    assert np.shares_memory(images, PIXELS) and np.shares_memory(preparation.apply(PIXELS), PIXELS)


@pytest.mark.parametrize(
    "deep",
    [TEN_BIT, PIXELS * np.uint16(257), PIXELS * np.int16(8) - 1000, PIXELS / 64 - 2, PIXELS + 1e9],
)
def test_pixels_are_the_same_at_any_depth(deep):
    preparation, images = Preparation.learn(deep)
    assert_array_equal(images, PIXELS)
    assert_array_equal(preparation.apply(deep[3:4]), PIXELS[3:4])


def test_relative_brightness_is_preserved():
    deep = np.concatenate([TEN_BIT, TEN_BIT // 8])
    assert_allclose(Preparation.learn(deep)[1][6:], PIXELS / 8, atol=1)


def test_hot_pixels_do_not_set_the_scale_but_small_spots_and_thin_lines_do():
    hot = TEN_BIT.copy()
    hot[:, 5, 7] = hot[:, 20, 30] = 65535
    assert Preparation.learn(hot)[0].scale == (0, 1023)
    for signal in np.s_[:, 4:6, 4:6], np.s_[:, 9]:
        sparse = TEN_BIT // 16
        sparse[signal] = 4000
        assert Preparation.learn(sparse)[0].scale == (0, 4095)


def test_a_set_may_mix_depths():
    dim = PIXELS // 3
    mixed = [dim[0], dim[1] * np.uint16(257), dim[2] / 255, dim[3] * np.uint16(257)]
    assert_array_equal(Preparation.learn(mixed)[1], dim[:4])


def test_outlier_image_is_named_and_does_not_set_the_scale():
    with pytest.raises(DataError, match="^Image 6 .* far outside .* 0 to 1023.$"):
        Preparation.learn([*TEN_BIT, TEN_BIT[0] * 64])


def test_without_a_scale_only_standard_ranges_are_read():
    preparation = Preparation.learn(PIXELS)[0]
    assert_array_equal(preparation.apply(PIXELS * np.uint16(257)), PIXELS)
    for deep in TEN_BIT, PIXELS / 128 - 1, PIXELS + np.uint16(40000):
        with pytest.raises(DataError, match="no scale"):
            preparation.apply(deep)


def test_prepared_images_carry_their_scale():
    images = Preparation.learn(TEN_BIT)[1]
    pickles = [pickle.loads(pickle.dumps(images, protocol)) for protocol in (2, 5)]
    for derived in (
        images[[4, 1]],
        images[::2].copy(),
        list(images),
        copy.deepcopy(images),
        *pickles,
    ):
        assert Preparation.learn(derived)[0] == Preparation((40, 48), (0, 1023), colour=True)
    assert type(images / 255) is np.ndarray and np.isscalar(images.max())


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.sampled_from([1, 2]))
def test_an_image_does_not_depend_on_its_batch(rows, n_jobs):
    sources = [
        PIXELS[0],
        PIXELS[1, :20] / 255,
        TEN_BIT[2, :, :9, 0],
        TEN_BIT[3] // 50,
        PIXELS[4].transpose(2, 0, 1),
        Image.fromarray(PIXELS[5]).convert("P"),
        Image.fromarray(TEN_BIT[0, ..., 0]),
    ]
    preparation, images = Preparation.learn(sources)
    assert preparation.size == (96, 96)
    assert_array_equal(preparation.apply((sources[row] for row in rows), n_jobs), images[rows])


@pytest.fixture
def paths(tmp_path):
    for index, image in enumerate(PIXELS):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    return sorted(tmp_path.iterdir())


def test_paths_are_accepted_in_any_container(paths):
    preparation = Preparation.learn(paths)[0]
    for sources in iter(paths), np.array(paths), np.array(paths, str), pd.Series(paths)[:]:
        assert_array_equal(preparation.apply(sources), PIXELS)
    assert_array_equal(preparation.apply(str(paths[0])), PIXELS[:1])
    assert_array_equal(Preparation(None, None).apply(paths), PIXELS)


def test_unreadable_file_does_not_affect_the_others(paths):
    paths[1].write_text("no")
    paths[4].unlink()
    results = Preparation((40, 48), None).apply_each(paths)
    assert "1.png" in str(results.pop(1)) and "No such file" in str(results.pop(3))
    assert_array_equal(results, PIXELS[[0, 2, 3, 5]])
    with pytest.raises(DataError, match=r"1\.png .*\n.*4\.png"):
        Preparation.learn(paths)


def test_each_file_is_decoded_once_with_the_requested_thread_count(paths, monkeypatch):
    calls, decode = [], reading.decode_file
    Image.new("RGB", (200, 50)).save(paths[-1])

    def record_call(*arguments):
        calls.append(threading.get_ident())
        return decode(*arguments)

    monkeypatch.setattr(reading, "decode_file", record_call)
    assert Preparation.learn(paths, n_jobs=1)[0].size == (96, 96)
    assert calls == [threading.get_ident()] * 6


def test_a_set_too_large_for_memory_raises_early(paths, monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1e9)
    with pytest.raises(MemoryError, match="Reading 600,000 images"):
        Preparation.learn(paths * 100_000)


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (PIXELS[0], r"\[image\]"),
        (PIXELS[0].transpose(2, 0, 1), "channels-first"),
        (PIXELS * np.nan, "NaN"),
        (PIXELS * 1j, "real numbers"),
        ([], "no images"),
        (None, "batch"),
    ],
)
def test_invalid_arrays_raise_with_the_cause(sources, cause):
    with pytest.raises(ValueError, match=cause):
        Preparation.learn(PIXELS)[0].apply(sources)


def test_json_round_trip():
    preparation = Preparation.learn(TEN_BIT)[0]
    assert Preparation(**json.loads(json.dumps(dataclasses.asdict(preparation)))) == preparation


@pytest.mark.parametrize(
    "fields",
    [(size, None) for size in (96, (96,), (0, 9), (9, 10**6), (9.5, 9), "ab", (True, 9))]
    + [(None, scale) for scale in (1, (1, 1), (2, 1), (0, np.nan), (0, 10**400), ("0", "1"))]
    + [(None, None, "yes")],
)
def test_invalid_fields_are_rejected(fields):
    with pytest.raises(ValueError, match="must be"):
        Preparation(*fields)
