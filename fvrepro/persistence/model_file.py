"""The model file: a fitted classifier as arrays and JSON. Loading one never runs code.

The file is an uncompressed ``.npz`` archive. Its array ``header`` holds the JSON, with the format
version, the class names, the preparation and every parameter. Version 2 added ``image_size``,
non-square channels and the novelty detector. The kernels check no bounds, so every array's shape
is validated here.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from fvrepro._typing import ImageSize
from fvrepro.extensions.channels import Channel, ChannelEncoder
from fvrepro.extensions.ridge import RidgeClassifier
from fvrepro.images.preparation import Preparation
from fvrepro.method.codebook import Codebook
from fvrepro.method.descriptors import build_projector
from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.method.gmm import DiagonalGMM
from fvrepro.method.kernels.patches import Window
from fvrepro.method.pyramid import compute_patch_count, get_regions
from fvrepro.method.selection import MutualInfoSelector
from fvrepro.method.softmax import SoftmaxClassifier
from fvrepro.pipeline.calibration import Calibration
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.head import Head
from fvrepro.pipeline.novelty import NoveltyDetector
from fvrepro.runtime.checks import MAX_IMAGE_SIDE, check_image_size, check_integer, check_number
from fvrepro.runtime.files import write_atomically
from fvrepro.runtime.memory import require_memory

FORMAT, VERSION = "fvrepro model", 2
MAX_HEADER_BYTES = 8_000_000
MAX_IMAGE_PIXELS = MAX_IMAGE_SIDE**2
MAX_WORKING_BYTES = 8_000_000_000  # every recipe fits in this at the largest `image_size`

Header = dict[str, Any]
Arrays = Mapping[str, NDArray[Any]]
_ESTIMATOR_TYPES: dict[str, tuple[Any, ...]] = {
    "encoder": (PatchFisherEncoder, ChannelEncoder),
    "selector": (MutualInfoSelector,),
    "classifier": (SoftmaxClassifier, RidgeClassifier),
}
_OPTIONS = "mirror", "class_weight", "calibrate", "image_size"


def save_model(model: ImageClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier to `path`, which is replaced atomically.

    Parameters
    ----------
    model : ImageClassifier
        Made of this package's encoders, selector and classifiers, as every recipe is.
    path : str or path
        By convention, it ends in ``.fvr``.

    Raises
    ------
    ValueError
        If the model has other parts, or exceeds the limits of a model file.

    Examples
    --------
    >>> import os, tempfile
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> encoder = fvrepro.PatchFisherEncoder(levels=0, n_components=4)
    >>> model = fvrepro.ImageClassifier(encoder, fvrepro.SoftmaxClassifier())
    >>> model = model.fit(data.train_images[:45], data.train_labels[:45])
    >>> path = os.path.join(tempfile.mkdtemp(), "balloons.fvr")
    >>> fvrepro.save_model(model, path)
    """
    check_is_fitted(model)
    try:
        arrays = _serialize_model(model)
        header = _parse_header(arrays["header"])  # apply every check that `load_model` applies
        _check_limits(header, arrays)
        _deserialize_model(header, arrays)
    except ValueError as error:
        raise ValueError(f"A model file cannot hold this model: {error}. Use pickle.") from error
    target = Path(path).expanduser().resolve()
    try:
        with write_atomically(target) as temporary_path, temporary_path.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def load_model(path: str | os.PathLike[str]) -> ImageClassifier:
    """Return the fitted classifier that :func:`save_model` or ``fvrepro train`` wrote to `path`.

    Parameters
    ----------
    path : str or path
        The model file.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, exceeds the format's limits, or comes from
        a newer version.
    MemoryError
        If too little memory is available to classify one image with this model.

    Examples
    --------
    >>> import os, tempfile
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> encoder = fvrepro.PatchFisherEncoder(levels=0, n_components=4)
    >>> model = fvrepro.ImageClassifier(encoder, fvrepro.SoftmaxClassifier())
    >>> path = os.path.join(tempfile.mkdtemp(), "balloons.fvr")
    >>> fvrepro.save_model(model.fit(data.train_images[:45], data.train_labels[:45]), path)
    >>> fvrepro.load_model(path).predict(data.test_images[:3]).shape
    (3,)
    """
    # A damaged file makes zipfile, NumPy and json raise many types of exception.
    with Path(path).expanduser().open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = _parse_header(_read_member(archive, "header.npy"))
        except Exception as error:
            raise ValueError(
                f"{path} is not an fvrepro model file, or is truncated or damaged: {error}"
            ) from error
        if header["version"] > VERSION:
            raise ValueError(
                f"{path} has format version {header['version']}, and this fvrepro reads up to "
                f"{VERSION}. Upgrade fvrepro."
            )
        try:
            arrays = _read_arrays(archive, file)
            advice = "Train a model with a smaller image size."
            require_memory(_check_limits(header, arrays), f"The model in {path}", advice)
            return _deserialize_model(header, arrays)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"{path} is damaged or invalid: {error}. Copy it again, or train a new model."
            ) from error


def _describe_estimator(role: str, estimator: Any) -> Header:
    if type(estimator) not in _ESTIMATOR_TYPES[role]:
        raise ValueError(f"the {role} {estimator!r} is not supported")
    parameters = estimator.get_params()
    parameters.pop("n_jobs", None)  # it belongs to the machine
    return {"kind": type(estimator).__name__, "parameters": parameters}


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, np.random.RandomState):
        return None  # only `fit` uses it
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    raise ValueError(f"{value!r} cannot be stored as JSON")


def _serialize_model(model: ImageClassifier) -> dict[str, Any]:
    """Return the archive's arrays by name, with the header as an array of bytes."""
    if type(model) is not ImageClassifier:
        raise ValueError(f"expected an ImageClassifier, not {type(model).__name__}")
    header: Header = {"format": FORMAT, "version": VERSION}
    for role in _ESTIMATOR_TYPES:
        if (estimator := getattr(model, f"{role}_")) is not None:
            header[role] = _describe_estimator(role, estimator)
    header |= {
        "options": {name: getattr(model, name) for name in _OPTIONS},
        # The fitted encoder is one of these, perhaps with resized channels.
        "unfitted_encoders": [_describe_estimator("encoder", each) for each in model.encoders],
        "classes": model.classes_,
        "preparation": model.preparation_,
        "mirrored": model.mirror_,
        "calibrated": model.calibration_ is not None,
    }
    arrays = {"coef": model.classifier_.coef_, "intercept": model.classifier_.intercept_}
    if model.selector_ is not None:
        arrays |= {"scores": model.selector_.scores_, "support": model.selector_.support_}
    if model.calibration_ is not None:
        arrays |= {"gains": model.calibration_.gains, "offsets": model.calibration_.offsets}
    if model.novelty_ is not None:
        header["novelty_threshold"] = model.novelty_.threshold
        arrays["class_means"] = model.novelty_.class_means
    if isinstance(model.encoder_, PatchFisherEncoder):
        header["size"] = model.encoder_.image_size_
        header["seeds"] = [vocabulary.sampler.seed for vocabulary in model.encoder_.vocabularies_]
    for index, vocabulary in enumerate(model.encoder_.vocabularies_):
        arrays |= {
            f"{index}.mean": vocabulary.space.mean,
            f"{index}.filters": vocabulary.space.filters,
            f"{index}.explained": vocabulary.space.explained,
            f"{index}.weights": vocabulary.gmm.weights_,
            f"{index}.means": vocabulary.gmm.means_,
            f"{index}.variances": vocabulary.gmm.covariances_,
        }
    text = json.dumps(header, default=_convert_to_json)
    return {"header": np.frombuffer(text.encode(), np.uint8)} | arrays


def _read_member(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")  # so its size is not bounded by the file's
    # zipfile verifies the CRC only at the end of a member: read all of it before parsing any.
    content = archive.read(name)
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    # `reshape` fails unless the data ends exactly where the member does.
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran_order else "C").copy("K")


def _read_arrays(archive: zipfile.ZipFile, file: BinaryIO) -> Arrays:
    if sum(member.compress_size for member in archive.infolist()) > file.seek(0, os.SEEK_END):
        raise ValueError("its members are larger in total than the file")
    return {name.removesuffix(".npy"): _read_member(archive, name) for name in archive.namelist()}


def _parse_header(array: NDArray[Any]) -> Header:
    if array.nbytes > MAX_HEADER_BYTES:
        raise ValueError(
            f"the header has {array.nbytes:,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    header: Header = json.loads(array.tobytes())
    if header["format"] != FORMAT:
        raise ValueError(f"the header's format is not {FORMAT!r}")
    check_integer("version", header["version"], 1)
    return header


def _get_array(arrays: Arrays, name: str, *shape: int | None) -> NDArray[Any]:
    """Return the finite, non-empty array `name`. None in `shape` matches any length."""
    if name not in arrays:
        raise ValueError(f"the array {name} is missing")
    array = arrays[name]
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not (has_shape and array.size):
        raise ValueError(f"the array {name} has shape {array.shape}; expected {shape}")
    if array.dtype.kind not in "fb" or not np.isfinite(array).all():
        raise ValueError(f"the array {name} must hold finite floating-point or Boolean values")
    return array


def _build_estimator(role: str, description: Header | None) -> Any:
    """Return the unfitted estimator that `_describe_estimator` described."""
    if description is None:
        return None
    estimator_type = {each.__name__: each for each in _ESTIMATOR_TYPES[role]}[description["kind"]]
    parameters = dict(description["parameters"])
    parameters.pop("n_jobs", None)
    if estimator_type is ChannelEncoder:
        parameters["channels"] = tuple(Channel(**fields) for fields in parameters["channels"])
    if estimator_type is PatchFisherEncoder:
        parameters["step"] = tuple(parameters["step"])
    return estimator_type(**parameters)


def _restore_codebook(
    arrays: Arrays, index: int, window: Window, depth: int, normalize: bool, append_position: bool
) -> Codebook:
    patch_length = window.size**2 * depth
    mean = _get_array(arrays, f"{index}.mean", patch_length)
    filters = _get_array(arrays, f"{index}.filters", None, patch_length)
    explained = _get_array(arrays, f"{index}.explained", patch_length)
    projector = build_projector(window, mean, filters, explained, normalize, append_position)
    weights = _get_array(arrays, f"{index}.weights", None)
    means = _get_array(arrays, f"{index}.means", len(weights), projector.n_features)
    variances = _get_array(arrays, f"{index}.variances", *means.shape)
    return Codebook(projector, DiagonalGMM.from_parameters(weights, means, variances))


def _estimate_working_bytes(header: Header, arrays: Arrays, encoder: Any, size: ImageSize) -> int:
    """Estimate the memory, beyond the file's size, to load a model and classify one image."""
    n_pixels, grid_bytes, map_bytes = math.prod(size), 0, 0
    is_dense = isinstance(encoder, ChannelEncoder) or encoder.sampling == "dense"
    parts = getattr(encoder, "channels", None) or get_regions(encoder.levels)
    for index, part in enumerate(parts):
        if isinstance(part, Channel):
            n_pixels = max(n_pixels, math.prod(part.image_size))
            n_positions, depth = math.prod(part.map_size), part.depth
        else:
            top, bottom, left, right = part.compute_bounds(*size)
            n_positions, depth = (bottom - top) * (right - left), 0
        n_patches = n_positions
        if not is_dense:
            n_patches = min(
                n_patches, encoder.n_patches or compute_patch_count(part.level, n_patches)
            )
        n_dims = _get_array(arrays, f"{index}.means", None, None).shape[1]
        # Every grid of positions is kept, but only one map at a time, with its descriptors.
        grid_bytes += 24 * n_positions
        map_bytes = max(map_bytes, 8 * n_positions * depth + 4 * n_patches * n_dims)
    # Each class's name is padded to the longest, and its coefficients to all unselected features.
    classes = header["classes"]
    class_bytes = 4 * max(len(str(name)) for name in classes) + 8 * np.size(
        arrays.get("support", ())
    )
    return int(80 * n_pixels + grid_bytes + map_bytes + len(classes) * class_bytes)


def _check_limits(header: Header, arrays: Arrays) -> int:
    """Validate all that determines the model's memory use, and return that in bytes."""
    encoder = _build_estimator("encoder", header["encoder"])
    size = Preparation(**header["preparation"]).size
    if isinstance(encoder, PatchFisherEncoder):
        encoder.check_parameters()
        if size not in (None, encoder_size := Preparation(tuple(header["size"]), None).size):
            raise ValueError(f"the encoder's size is {encoder_size}, but the images' is {size}")
        size = encoder_size
    height, width = size or (0, 0)
    if height * width > MAX_IMAGE_PIXELS:
        raise ValueError(
            f"the image size {height} x {width} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels "
            f"({MAX_IMAGE_SIDE} x {MAX_IMAGE_SIDE})"
        )
    if len(header["classes"]) < 2 or len(set(header["classes"])) < len(header["classes"]):
        raise ValueError("there must be at least two classes, with distinct names")
    n_bytes = _estimate_working_bytes(header, arrays, encoder, (height, width))
    if n_bytes > MAX_WORKING_BYTES:
        raise ValueError(
            f"its image size, channels and classes need about {n_bytes / 1e9:.1f} GB to classify "
            f"one image, and the limit is {MAX_WORKING_BYTES / 1e9:.0f} GB"
        )
    return n_bytes


def _restore_encoder(header: Header, arrays: Arrays, preparation: Preparation) -> Any:
    encoder = _build_estimator("encoder", header["encoder"])
    if isinstance(encoder, ChannelEncoder):
        codebooks = [
            _restore_codebook(
                arrays, index, channel.window, channel.depth, False, not channel.invariant
            )
            for index, channel in enumerate(encoder.channels)
        ]
        return encoder.set_fitted_state(preparation, codebooks)
    for seed in header["seeds"]:
        check_integer("seed", seed, 0, 2**31)
    codebooks = [
        _restore_codebook(arrays, index, encoder.window, 3, bool(encoder.normalize), False)
        for index in range(len(header["seeds"]))
    ]
    return encoder.set_fitted_state(preparation, tuple(header["size"]), header["seeds"], codebooks)


def _restore_head(header: Header, arrays: Arrays, n_features: int) -> Head:
    classes, n_classes = np.array(header["classes"]), len(header["classes"])
    if classes.ndim != 1:
        raise ValueError("the classes must be a list of names")
    selector, n_selected = _build_estimator("selector", header.get("selector")), n_features
    if selector is not None:
        selector.scores_ = _get_array(arrays, "scores", n_features)
        selector.support_ = _get_array(arrays, "support", n_features).astype(bool)
        selector.n_features_in_, n_selected = n_features, int(selector.support_.sum())
    classifier = _build_estimator("classifier", header["classifier"])
    classifier.classes_, classifier.n_features_in_ = classes, n_selected
    classifier.coef_ = _get_array(arrays, "coef", n_classes, n_selected)
    classifier.intercept_ = _get_array(arrays, "intercept", n_classes)
    if not header["calibrated"]:
        return Head(selector, classifier)
    gains_shape = (n_classes, n_classes) if np.ndim(arrays.get("gains", 0)) == 2 else (n_classes,)
    gains = _get_array(arrays, "gains", *gains_shape)
    return Head(selector, classifier, Calibration(gains, _get_array(arrays, "offsets", n_classes)))


def _deserialize_model(header: Header, arrays: Arrays) -> ImageClassifier:
    """Return the fitted model. `_check_limits` must have accepted `header` and `arrays`."""
    preparation = Preparation(**header["preparation"])
    encoder = _restore_encoder(header, arrays, preparation)
    head, novelty = _restore_head(header, arrays, encoder.n_features_out_), None
    if (threshold := header.get("novelty_threshold")) is not None:
        check_number("novelty_threshold", threshold, -math.inf, math.inf, ends="()")
        shape = len(header["classes"]), encoder.n_features_out_
        novelty = NoveltyDetector(_get_array(arrays, "class_means", *shape), threshold)
    descriptions = header.get("unfitted_encoders", [header["encoder"]])
    encoders = [_build_estimator("encoder", description) for description in descriptions]
    model = ImageClassifier(
        encoders if len(encoders) > 1 else encoders[0],
        _build_estimator("classifier", header["classifier"]),
        selector=_build_estimator("selector", header.get("selector")),
        **header["options"],
    )
    if isinstance(model.image_size, list):
        model.image_size = check_image_size(model.image_size)
    return model.set_fitted_state(preparation, encoder, head, bool(header["mirrored"]), novelty)
