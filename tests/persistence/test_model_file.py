"""A model file restores its model exactly, and an invalid file is rejected at load."""

import copy
import io
import json
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.svm import LinearSVC

from fvrepro import Channel, ChannelEncoder, load_model, make_classifier, save_model
from fvrepro.persistence import model_file
from fvrepro.runtime.checks import MAX_IMAGE_SIDE

CLASS_NAMES = np.array(["=1+1", "猫", "a, b", "007"])


def make_small_classifier(recipe, **parameters):
    model = make_classifier(recipe).set_params(**parameters)
    if recipe == "paper":
        return model.set_params(encoder__n_components=2, encoder__levels=1)
    channels = [Channel(source, 3, 4, 2, side=24) for source in ("colour", "grey", "gradients")]
    channels.append(Channel("silhouette", 3, 4, 2, side=24, figure=True))
    return model.set_params(encoder__channels=tuple(channels))


@pytest.fixture(scope="module", params=[("paper", None), ("fast", None), ("fast", (24, 40))])
def model(request, small):
    recipe, image_size = request.param
    images, labels = small.train_images[:50].astype(np.uint16) * 4, small.train_labels[:50]
    return make_small_classifier(recipe, image_size=image_size).fit(images, CLASS_NAMES[labels])


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    save_model(model, path := tmp_path_factory.mktemp("model") / "model.fvr")
    return path


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(target := path.with_name("edited.fvr"), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


def replace_array(path, name, array):
    np.save(stream := io.BytesIO(), array)
    return write_members(path, read_members(path) | {f"{name}.npy": stream.getvalue()})


def edit_header(path, edit):
    with np.load(path) as arrays:
        header = json.loads(arrays["header"].tobytes())
    edit(header)
    return replace_array(path, "header", np.frombuffer(json.dumps(header).encode(), np.uint8))


def set_image_size(header, side):
    header["preparation"]["size"] = header["size"] = [side, side]
    for channel in header["encoder"]["parameters"].get("channels", ()):
        channel["side"] = min(side, MAX_IMAGE_SIDE)


def test_round_trip_restores_the_parameters_and_the_outputs(model, model_path, small):
    noise = np.random.default_rng(0).integers(256, size=(2, 48, 48, 3))
    images = np.concatenate([small.test_images[:6], noise]).astype(np.uint16) * 4
    restored = load_model(model_path)
    for method in "predict", "predict_proba", "explain", "flag_unfamiliar":
        assert_array_equal(getattr(restored, method)(images), getattr(model, method)(images))
    assert restored.preparation_ == model.preparation_ and model.preparation_.scale
    assert (repr(restored), restored.mirror_) == (repr(model), model.mirror_)
    assert restored.encoder.get_params() == model.encoder.get_params()
    assert restored.image_size == model.image_size
    for actual, expected in zip(restored.novelty_, model.novelty_, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_every_array_is_rejected_if_missing_misshapen_or_nan(model_path):
    with np.load(model_path) as file:
        arrays = {name: file[name] for name in file if name != "header"}
    for name, array in arrays.items():
        for invalid in array[:-1], array[..., :-1], array[None], array[:0], array * np.nan:
            with pytest.raises(ValueError, match="is damaged"):
                load_model(replace_array(model_path, name, invalid))
        members = read_members(model_path)
        del members[f"{name}.npy"]
        with pytest.raises(ValueError, match=f"{name} is missing"):
            load_model(write_members(model_path, members))


def increase_patch_size(header):
    parameters = header["encoder"]["parameters"]
    parameters.get("channels", [parameters])[0]["patch_size"] += 1


@pytest.mark.parametrize(
    "edit",
    [
        increase_patch_size,
        lambda header: header["classes"].pop(),
        lambda header: header.update(classes="abcd"),
        lambda header: header.update(classes=[*"abca"]),
        lambda header: header.update(novelty_threshold=float("nan")),
        lambda header: header["preparation"].update(size=[10**6, 48]),
        lambda header: header["classifier"].update(kind="os.system"),
    ],
)
def test_invalid_header_is_rejected(model_path, edit):
    with pytest.raises(ValueError, match="is damaged"):
        load_model(edit_header(model_path, edit))


def test_every_bit_flip_in_a_npy_header_is_rejected(model_path):
    content, target = model_path.read_bytes(), model_path.with_name("flipped.fvr")
    target.write_bytes(content)
    with target.open("r+b", buffering=0) as file:
        for name, member in read_members(model_path).items():
            # Bytes 8 and 9 hold the header's length. The whole header is covered for `coef`.
            offsets = range(member.index(b"\n") + 1) if name == "coef.npy" else (8, 9)
            for position in content.index(member) + np.array(offsets):
                for mask in 1, 2, 4, 8, 16, 32, 64, 128, 0:
                    file.seek(position)
                    file.write(bytes([content[position] ^ mask]))
                    if mask:
                        with pytest.raises(ValueError, match="damaged.*Bad CRC"):
                            load_model(target)


def test_member_with_a_valid_crc_is_rejected_unless_its_data_fills_it(model_path):
    members = read_members(model_path)
    coef = members["coef.npy"]
    shifted = coef[:8] + bytes([coef[8] - 16]) + coef[9:]
    for invalid in shifted, coef + bytes(8), coef[:-8]:
        with pytest.raises(ValueError, match="is damaged"):
            load_model(write_members(model_path, members | {"coef.npy": invalid}))


@given(st.floats(0, 1, exclude_max=True))
def test_truncation_is_rejected_and_a_bit_flip_never_changes_the_model(model, model_path, fraction):
    content, target = bytearray(model_path.read_bytes()), model_path.with_name("changed.fvr")
    position = int(fraction * len(content))
    target.write_bytes(content[:position])
    with pytest.raises(ValueError, match="truncated"):
        load_model(target)
    content[position] ^= 4
    target.write_bytes(content)
    try:
        restored = load_model(target)
    except ValueError as error:
        assert "changed.fvr" in str(error)
    else:  # the bit was in an unused field of the archive
        image = np.random.default_rng(0).integers(256, size=(1, 48, 48, 3), dtype=np.uint8)
        assert_array_equal(restored.predict_proba(image), model.predict_proba(image))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: set_image_size(header, 8192), "8192 x 8192 exceeds the limit"),
        (lambda header: set_image_size(header, 4097), "4097 x 4097 exceeds the limit"),
        (lambda header: header.update(classes=[*range(10**4), "a" * 10**6]), "limit is 8 GB"),
        (lambda header: header.update(padding=" " * 8_000_000), "limit is 8,000,000"),
    ],
)
def test_header_beyond_the_limits_is_rejected(model_path, edit, message):
    with pytest.raises(ValueError, match=message):
        load_model(edit_header(model_path, edit))


def test_oversized_channels_are_rejected(small, tmp_path):
    encoder = ChannelEncoder([Channel("grey", 2, 1, 1, side=8)] * 20)
    model = make_classifier("fast").set_params(encoder=encoder)
    save_model(model.fit(small.train_images[:8], small.train_labels[:8]), tmp_path / "model.fvr")
    for side, message in (4096, "limit is 8 GB"), ([8, 4097], "side must be .* 4096"):

        def resize_channels(header, side=side):
            for channel in header["encoder"]["parameters"]["channels"]:
                channel["side"] = side

        with pytest.raises(ValueError, match=message):
            load_model(edit_header(tmp_path / "model.fvr", resize_channels))


@pytest.mark.parametrize("recipe", ["paper", "fast", "best", "texture"])
def test_recipe_at_the_largest_size_is_within_the_limits_but_needs_the_memory(
    recipe, small, tmp_path, monkeypatch
):
    model = make_classifier(recipe).set_params(mirror=False)
    if recipe == "paper":
        model.set_params(encoder__n_components=1)
    else:
        channels = [replace(channel, n_components=1) for channel in model.encoder.channels]
        model.set_params(encoder__channels=channels)
    save_model(model.fit(small.train_images[:6], small.train_labels[:6]), tmp_path / "model.fvr")
    path = edit_header(tmp_path / "model.fvr", lambda h: set_image_size(h, MAX_IMAGE_SIDE))
    monkeypatch.setattr("fvrepro.runtime.memory.get_available_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match="The model in .*edited.fvr needs about"):
        load_model(path)


def test_thread_count_is_not_read_from_the_file(model_path):
    path = edit_header(model_path, lambda h: h["encoder"]["parameters"].update(n_jobs=10**6))
    assert load_model(path).encoder_.n_jobs == -1


def test_compressed_or_overlapping_members_are_rejected(model_path):
    members = read_members(model_path)
    with pytest.raises(ValueError, match="is compressed"):
        load_model(write_members(model_path, members, zipfile.ZIP_DEFLATED))
    with zipfile.ZipFile(path := write_members(model_path, members), "a") as archive:
        archive.filelist += [archive.getinfo("coef.npy")] * 100
        archive.comment = b""  # makes zipfile write the directory again
    with pytest.raises(ValueError, match="larger in total than the file"):
        load_model(path)


class CreatesFileWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_other_formats_and_newer_versions_are_rejected_without_unpickling(model_path, tmp_path):
    payload = CreatesFileWhenUnpickled(tmp_path / "created")
    other_archive = write_members(model_path, {"notes.txt": ""}).read_bytes()
    for content in b"", pickle.dumps(payload), other_archive:
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(ValueError, match="not an fvrepro model"):
            load_model(tmp_path / "other")
    with pytest.raises(ValueError, match="is damaged"):
        load_model(replace_array(model_path, "coef", np.array([payload])))
    assert not payload.path.exists()
    with pytest.raises(ValueError, match="version 3.*Upgrade"):
        load_model(edit_header(model_path, lambda header: header.update(version=3)))


def test_save_rejects_what_load_would_reject(model, tmp_path, monkeypatch):
    diverged = copy.deepcopy(model)
    diverged.classifier_.coef_[0, 0] = np.nan
    with pytest.raises(ValueError, match="coef must hold finite"):
        save_model(diverged, tmp_path / "model.fvr")
    for limit in "MAX_IMAGE_PIXELS", "MAX_WORKING_BYTES", "MAX_HEADER_BYTES":
        with monkeypatch.context() as patch, pytest.raises(ValueError, match="limit.*Use pickle"):
            patch.setattr(model_file, limit, 100)
            save_model(model, tmp_path / "model.fvr")
    assert not any(tmp_path.iterdir())


def test_failed_save_keeps_the_existing_file(small, tmp_path, monkeypatch):
    (path := tmp_path / "model.fvr").write_text("old")
    training_set = small.train_images[:8], small.train_labels[:8]
    for model in (
        make_small_classifier("paper", classifier=LinearSVC(), calibrate=False),
        make_small_classifier("paper", encoder__saliency=lambda images: images[..., 0]),
    ):
        with pytest.raises(ValueError, match="Use pickle"):
            save_model(model.fit(*training_set), path)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save_model(make_small_classifier("paper").fit(*training_set), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
