"""Time `FisherVectorEncoder` against a loop over scikit-image's `fisher_vector`.

The descriptors come from scikit-image's own photographs, so no data set is needed.
"""

import os
from functools import partial
from importlib import metadata

import click
import numpy as np
import skimage.data
from skimage import feature
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import fvrepro
from fvrepro.method.gmm import get_mixture_parameters
from tests.benchmarks.harness import (
    measure_blas_gflops,
    measure_min_seconds,
    record_option,
    report_tables,
)
from tests.oracles.peers import (
    compute_cosine,
    compute_skimage_vector,
    make_sklearn_gmm,
    normalize_power_l2,
)

DESCRIPTOR_COUNT = 40_000
SET_SIZES = 20, 200, 2000, 20_000
MAX_SET_COUNT = 100


def make_cases():
    """Return (name, K, float32 descriptors) for each case. Noise gives dense posteriors."""
    random = np.random.default_rng(0)
    photographs = [getattr(skimage.data, name)() for name in ("camera", "brick", "coins", "grass")]
    grids = [feature.daisy(image, radius=12, histograms=5) for image in photographs]
    daisy = np.concatenate([grid.reshape(-1, 128) for grid in grids], dtype=np.float32)
    daisy = random.permutation(daisy)[:DESCRIPTOR_COUNT]
    reduced = np.ascontiguousarray(PCA(64).fit_transform(daisy))
    return [
        ("DAISY with PCA", 16, reduced[:, :32].copy()),
        ("DAISY with PCA", 64, reduced),
        ("DAISY with PCA", 256, reduced),
        ("DAISY", 64, daisy),
        ("Gaussian noise", 64, random.standard_normal((DESCRIPTOR_COUNT, 64), np.float32)),
    ]


def encode_with_skimage(sets, gmm):
    return [feature.fisher_vector(descriptors, gmm, improved=True) for descriptors in sets]


def time_sets(encoder, sets):
    """Return the seconds per set. scikit-image is timed in float32, its best case, and float64."""
    peer = make_sklearn_gmm(*get_mixture_parameters(encoder.gmm_))
    peer_float32 = make_sklearn_gmm(*get_mixture_parameters(encoder.gmm_), np.float32)
    expected = normalize_power_l2(compute_skimage_vector(sets[0].astype(float), peer))
    cosine = compute_cosine(encoder.transform(sets)[0], expected)
    assert cosine >= 0.999, f"The vectors disagree: their cosine is {cosine}"
    calls = {
        "our_seconds": partial(encoder.transform, sets),
        "peer_seconds": partial(encode_with_skimage, sets, peer_float32),
        "peer_float64_seconds": partial(encode_with_skimage, [x.astype(float) for x in sets], peer),
    }
    row = {name: measure_min_seconds(call, 0.1) / len(sets) for name, call in calls.items()}
    return row | {"speed_up": row["peer_seconds"] / row["our_seconds"], "cosine": cosine}


@click.command()
@click.option("--data", hidden=True, expose_value=False)  # `make bench` passes it to all.
@record_option
def main(record):
    rows = []
    for name, n_components, descriptors in make_cases():
        encoder = fvrepro.FisherVectorEncoder(n_components, max_descriptors=20_000)
        posteriors = encoder.fit([descriptors]).gmm_.predict_proba(descriptors[:2000])
        case = {
            "descriptors": name,
            "n_components": n_components,
            "d": descriptors.shape[1],
            "posteriors_above_cutoff": (posteriors >= 1e-6).sum(axis=1).mean(),
        }
        for threads in sorted({1, min(2, os.cpu_count())}):
            encoder.set_params(n_jobs=threads)
            with threadpool_limits(threads):
                for set_size in SET_SIZES:
                    sets = np.split(descriptors, DESCRIPTOR_COUNT // set_size)[:MAX_SET_COUNT]
                    times = time_sets(encoder, sets)
                    rows.append(case | {"threads": threads, "set_size": set_size} | times)
    with threadpool_limits(1):
        details = {"blas_gflops": measure_blas_gflops()}
    details["scikit_image"] = metadata.version("scikit-image")
    report_tables("bench_sets", {"bench_sets": rows}, record, **details)


if __name__ == "__main__":
    main()
