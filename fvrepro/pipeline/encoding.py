"""Run an encoder in bounded memory: a batch at a time, or into a quantized matrix."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.preprocessing import FunctionTransformer

from fvrepro._typing import ImageArray
from fvrepro.extensions.channels import ChannelEncoder
from fvrepro.extensions.quantization import QuantizedMatrix
from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.runtime.threads import make_thread_slices, map_in_threads, run_in_batches

Result = TypeVar("Result")

_BATCH_SIZE = 64  # images whose vectors one thread holds
_MAX_FLOAT_BYTES = 2**30  # of training vectors; more are quantized


def is_builtin_encoder(encoder: Any) -> bool:
    """Tell whether `encoder` is one of ours, which are thread-safe and ignore the labels."""
    return type(encoder) in (PatchFisherEncoder, ChannelEncoder)


def is_unsupervised(encoder: Any) -> bool:
    """Tell whether `encoder` is known to ignore the labels. Any other may have fitted to them."""
    return is_builtin_encoder(encoder) or type(encoder) is FunctionTransformer


def to_array(vectors: Any) -> Any:
    """Undo `set_output(transform="pandas")`."""
    return vectors.to_numpy() if hasattr(vectors, "columns") else vectors


def map_batches(encoder: Any, images: Any, function: Callable[[Any, Any], Result]) -> list[Result]:
    """Return `function(encoder, batch)` for consecutive batches of `images`."""
    if not is_builtin_encoder(encoder):
        batches = make_thread_slices(len(images), _BATCH_SIZE, 1)
        return [function(encoder, images[rows]) for rows in batches]
    n_jobs, encoder = encoder.n_jobs, copy.copy(encoder).set_params(n_jobs=1)
    batches = make_thread_slices(len(images), _BATCH_SIZE, n_jobs)
    return list(map_in_threads(lambda rows: function(encoder, images[rows]), batches, n_jobs))


def map_vectors(
    encoder: Any, images: ImageArray, function: Callable[[Any], Result]
) -> list[Result]:
    """Return `function(vectors)` for consecutive batches of `images`."""
    return map_batches(
        encoder, images, lambda encoder, batch: function(to_array(encoder.transform(batch)))
    )


def encode_images(encoder: Any, images: ImageArray, allow_quantization: bool) -> Any:
    """Return the vectors of all `images`, of shape (n_images, n_features)."""
    if not allow_quantization or 4 * len(images) * encoder.n_features_out_ <= _MAX_FLOAT_BYTES:
        return to_array(encoder.transform(images))
    vectors = QuantizedMatrix.allocate(len(images), encoder.n_features_out_, encoder.n_jobs)

    def encode_batch(rows: slice) -> None:
        vectors[rows] = to_array(encoder.transform(images[rows]))

    run_in_batches(encode_batch, len(images), 8, encoder.n_jobs)
    return vectors
