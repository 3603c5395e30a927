"""Time each stage against other libraries, on the same patches and with the same thread count."""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from importlib import metadata
from pathlib import Path

import click
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import fvrepro
from fvrepro.method.descriptors import fit_projector
from fvrepro.method.em import run_e_step, run_m_step
from fvrepro.method.gmm import get_mixture_parameters
from fvrepro.method.kernels.statistics import pack_descriptors
from fvrepro.method.saliency import compute_sdsp
from tests.benchmarks.harness import (
    data_option,
    measure_blas_gflops,
    measure_min_seconds,
    record_option,
    report_tables,
    time_call,
)
from tests.oracles.peers import (
    compute_cosine,
    compute_skimage_vector,
    fit_sklearn_gmm,
    make_sklearn_gmm,
    normalize_power_l2,
)
from tests.oracles.vlfeat import VLFeat

REG_COVAR = 1e-4  # scikit-learn's default lets float32 covariances collapse on flat patches


def make_row(stage, peer, our_seconds, peer_seconds, check, value, min_value):
    assert value >= min_value, f"{stage} disagrees with {peer}: {check} is {value}"
    times = {"our_seconds": our_seconds, "peer_seconds": peer_seconds}
    result = {"speed_up": peer_seconds / our_seconds, "check": check, "value": value}
    return {"stage": stage, "peer": peer} | times | result


def encode_with_numpy(encoder, images):
    """Compute level-0 vectors with NumPy and scikit-image, from our saliency and sampling."""
    (codebook,) = encoder.vocabularies_
    gmm = make_sklearn_gmm(*get_mixture_parameters(codebook.gmm), np.float32)
    mean, matrix = codebook.space.mean, np.ascontiguousarray(codebook.space.filters.T)
    vectors = []
    for image, corners in zip(images, codebook.sampler(encoder.survey(images)), strict=True):
        patches = sliding_window_view(image, (8, 8, 3))[*corners.T, 0].reshape(len(corners), -1)
        projected = (patches.astype(np.float32) - mean) @ matrix
        roots = np.sign(projected) * np.sqrt(np.abs(projected))
        vectors.append(
            normalize_power_l2(
                compute_skimage_vector(roots / np.linalg.norm(roots, axis=1)[:, None], gmm)
            )
        )
    return np.array(vectors)


class StageBenchmark:
    def __init__(self, data):
        self.vlfeat = VLFeat.load_library()
        if not self.vlfeat:
            click.echo("VLFeat is skipped: install Debian's libvlfeat1 to compare with it.")
        self.all_images = data.train_images
        self.images, self.labels = self.all_images[:1000], data.train_labels[:1000]
        self.encoder = fvrepro.PatchFisherEncoder(0).fit(self.images)
        self.codebook = self.encoder.vocabularies_[0]
        self.corners = self.codebook.sampler(self.encoder.survey(self.images))
        self.descriptors = self.codebook.space.compute_descriptors(
            self.images[:200], self.corners[:200]
        )

    def set_thread_count(self, threads):
        self.threads = self.encoder.n_jobs = threads
        if self.vlfeat:
            self.vlfeat.library.vl_set_num_threads(threads)
        return threadpool_limits(threads)

    def time_fisher_vector(self, sets, gmm, budget=1.0):
        """Time over several sets, so that the branch predictor cannot memorise one."""
        peer = make_sklearn_gmm(*get_mixture_parameters(gmm), np.float32)
        peers = {
            "scikit-image": (
                0.999,
                lambda x: normalize_power_l2(
                    compute_skimage_vector(x.astype("f", copy=False), peer)
                ),
            )
        }
        if self.vlfeat:
            peers["VLFeat"] = (
                0.9999,
                lambda x: self.vlfeat.compute_fisher_vector(x, *get_mixture_parameters(peer)),
            )
        encode_with_fvrepro = partial(fvrepro.fisher_vector, gmm=gmm, n_jobs=self.threads)
        vectors = list(map(encode_with_fvrepro, sets))
        seconds = measure_min_seconds(lambda: list(map(encode_with_fvrepro, sets)), budget) / len(
            sets
        )
        for name, (min_value, encode) in peers.items():
            peer_seconds = measure_min_seconds(
                lambda encode=encode: list(map(encode, sets)), budget
            ) / len(sets)
            agreement = compute_cosine(vectors[0], encode(sets[0]))
            yield make_row(
                "Fisher vector", name, seconds, peer_seconds, "cosine", agreement, min_value
            )

    def time_image_to_vector(self, encoder, images, budget=1.0):
        agreement = compute_cosine(
            encoder.transform(images[:1]), encode_with_numpy(encoder, images[:1])
        )
        our_seconds = measure_min_seconds(lambda: encoder.transform(images), budget) / len(images)
        peer_seconds = measure_min_seconds(
            lambda: encode_with_numpy(encoder, images[:64]), budget
        ) / len(images[:64])
        return make_row(
            "Image to vector",
            "NumPy + scikit-image",
            our_seconds,
            peer_seconds,
            "cosine",
            agreement,
            0.999,
        )

    def time_em_iteration(self):
        x, start = self.descriptors[::4][:100_000].copy(), get_mixture_parameters(self.codebook.gmm)
        points = pack_descriptors(x, np.zeros(x.shape[1]), np.ones(x.shape[1]))

        def run_iteration():
            return run_m_step(run_e_step(points, start, self.threads), start, 1e-4)

        peers = {
            "scikit-learn": lambda n: get_mixture_parameters(
                fit_sklearn_gmm(x, start, n, reg_covar=REG_COVAR)
            )
        }
        if self.vlfeat:
            peers["VLFeat"] = lambda n: self.vlfeat.fit_gmm(x, 256, n, start)
        our_seconds = measure_min_seconds(run_iteration)
        for name, run in peers.items():
            peer_seconds = (
                measure_min_seconds(partial(run, 5)) - measure_min_seconds(partial(run, 1))
            ) / 4  # The set-up time cancels.
            agreement = compute_cosine(run_iteration().means, run(1)[1])
            yield make_row(
                "EM iteration",
                name,
                our_seconds,
                peer_seconds,
                "cosine of means",
                agreement,
                0.9999,
            )

    def time_gmm_fit(self):
        """Time 25 iterations from each library's initialisation, with similar variance floors."""
        sample = self.descriptors[::2]
        x, held_out = sample[:100_000].copy(), sample[110_000:]
        gmm = fvrepro.DiagonalGMM(
            max_iter=25, tol=0, variance_floor=REG_COVAR / x.var(), n_jobs=self.threads
        )
        peer = GaussianMixture(
            256, covariance_type="diag", max_iter=25, tol=0, reg_covar=REG_COVAR, random_state=0
        )
        peers = {"scikit-learn": lambda: get_mixture_parameters(peer.fit(x))}
        if self.vlfeat:
            peers["VLFeat"] = lambda: self.vlfeat.fit_gmm(x, 256, 25)
        our_seconds = measure_min_seconds(lambda: gmm.fit(x))
        for name, fit in peers.items():
            peer_seconds, fitted = time_call(fit)
            with np.errstate(divide="ignore"):  # VLFeat may leave a weight at zero
                gain = gmm.score(held_out) - make_sklearn_gmm(*fitted).score(held_out)
            yield make_row(
                "GMM fit",
                name,
                our_seconds,
                peer_seconds,
                "held-out log-likelihood gain",
                gain,
                -0.1,
            )

    def time_selection_and_softmax(self):
        encoder = fvrepro.PatchFisherEncoder()
        x, y = encoder.fit_transform(self.images), self.labels
        held_out = encoder.transform(self.all_images[-500:, :, ::-1])  # flipped, so unseen
        selector = fvrepro.MutualInfoSelector(n_jobs=self.threads)
        our_seconds = measure_min_seconds(lambda: selector.fit(x, y))
        peer_seconds, nats = time_call(
            lambda: mutual_info_classif(x[:, :2000] >= 0, y, discrete_features=True)
        )
        agreement = compute_cosine(selector.scores_[:2000], nats)
        # Its discrete path holds the GIL; it is credited with perfect scaling over threads.
        peer_seconds *= x.shape[1] / 2000 / self.threads
        yield make_row(
            "MI scores", "scikit-learn", our_seconds, peer_seconds, "cosine", agreement, 1 - 1e-9
        )
        softmax = fvrepro.SoftmaxClassifier()
        our_seconds = measure_min_seconds(lambda: softmax.fit(x, y), 2)
        for tolerance in 1e-4, 1e-5, 1e-6, 1e-7:  # the peer stops as early as agreement allows
            peer = LogisticRegression(C=1000, tol=tolerance, max_iter=1000)
            peer_seconds, _ = time_call(partial(peer.fit, x, y))
            agreement = np.mean(softmax.predict(held_out) == peer.predict(held_out))
            if agreement >= 0.99:
                break
        yield make_row(
            "Softmax fit",
            "scikit-learn",
            our_seconds,
            peer_seconds,
            "same predictions",
            agreement,
            0.99,
        )

    def time_stages(self):
        yield from self.time_fisher_vector(np.split(self.descriptors, 200)[:20], self.codebook.gmm)
        yield self.time_image_to_vector(self.encoder, self.images[:200])
        yield from self.time_em_iteration()

    def time_other_shapes(self):
        cases = [(k, 52, 2025) for k in (16, 64, 512)] + [(256, d, 2025) for d in (16, 128)]
        cases += [(256, 52, 100), (256, 52, 100_000), (16, 16, 100), (512, 128, 20_000)]
        sample = self.images[:200], self.corners[:200]
        for k, d, n in cases:
            space = fit_projector(
                sample[0], sample[1][:, :150], self.codebook.space.window, n_components=d
            )
            x = space.compute_descriptors(*sample)
            gmm = fvrepro.DiagonalGMM(k, max_iter=10, variance_floor=0.01).fit(x[::10])
            sets = [x[i * n : (i + 1) * n] for i in range(max(1, min(8, 20_000 // n)))]
            for result in self.time_fisher_vector(sets, gmm, 0.2):
                yield {"case": f"K = {k}, d = {d}, {n:,} descriptors"} | result
        sets = np.split(self.descriptors, 200)[:8]
        for name, convert in ("float64", np.float64), ("column-major", np.asfortranarray):
            for result in self.time_fisher_vector(list(map(convert, sets)), self.codebook.gmm, 0.2):
                yield {"case": f"{name} input"} | result
        for n in 1, 8000:
            images = self.all_images[np.arange(n) % len(self.all_images)]
            yield {"case": f"{n:,} image{'s' * (n > 1)}"} | self.time_image_to_vector(
                self.encoder, images, 0.3
            )
        for side, n in (32, 200), (512, 4):
            images = np.array([Image.fromarray(i).resize((side, side)) for i in self.images[:200]])
            encoder = fvrepro.PatchFisherEncoder(0, n_jobs=self.threads).fit(images)
            yield {"case": f"{side} × {side} images"} | self.time_image_to_vector(
                encoder, images[:n], 0.3
            )

    def measure_throughput(self):
        """Return the GFLOPS of our matrix products, and those of BLAS on large square matrices."""
        d, images = self.codebook.space.n_features, self.images[:400]
        flops = 2 * 2025 * (192 * d + (2 * d + 1) * 256)
        seconds = measure_min_seconds(lambda: self.encoder.transform(images), 3) / len(images)
        saliency = measure_min_seconds(lambda: compute_sdsp(images[:8]), 0.2) / 8
        return {
            "threads": self.threads,
            "image_seconds": seconds,
            "saliency_seconds": saliency,
            "our_gflops": flops / seconds / 1e9,
            "blas_gflops": measure_blas_gflops(),
            "d": d,
        }

    def time_startup(self):
        """Time a new process from its launch to its first vector."""
        script = "import pickle, sys; e, x = pickle.load(open(sys.argv[1], 'rb')); e.transform(x)"
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model")
            path.write_bytes(pickle.dumps((self.encoder, self.images[:1])))
            return measure_min_seconds(
                lambda: subprocess.run([sys.executable, "-c", script, path], check=True)
            )


@click.command()
@data_option
@record_option
def main(data, record):
    warnings.simplefilter("ignore", ConvergenceWarning)
    data = fvrepro.load_dataset(data)
    benchmark, stages, rates = StageBenchmark(data), [], []
    for threads in sorted({1, min(2, os.cpu_count())}):
        with benchmark.set_thread_count(threads):
            stages += [{"threads": threads} | result for result in benchmark.time_stages()]
            rates.append(
                benchmark.measure_throughput() | {"start_up_seconds": benchmark.time_startup()}
            )
    with benchmark.set_thread_count(threads):
        stages += [
            {"threads": threads} | result
            for result in (*benchmark.time_gmm_fit(), *benchmark.time_selection_and_softmax())
        ]
        other_shapes = list(benchmark.time_other_shapes())
    tables = {"bench_stages": stages, "bench_range": other_shapes, "bench_rates": rates}
    report_tables(
        "bench_stages",
        tables,
        record,
        data=data.kind,
        scikit_image=metadata.version("scikit-image"),
    )


if __name__ == "__main__":
    main()
