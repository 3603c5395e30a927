import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest
from skimage import feature
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from fvrepro import DiagonalGMM, FisherVectorEncoder, fisher_vector
from fvrepro.extensions.set_encoder import _sample_descriptors
from tests.oracles.equations import compute_reference_vector
from tests.oracles.peers import compute_cosine, compute_skimage_vector

ROOT = Path(__file__).parents[2]


def make_sets(sizes, d=6, seed=0):
    random = np.random.default_rng(seed)
    centers = np.random.default_rng(0).normal(0, 2, (5, d))
    return [random.normal(centers[random.integers(5, size=size)]) for size in sizes]


@pytest.fixture(scope="module")
def gmm():
    return GaussianMixture(5, covariance_type="diag", random_state=0).fit(make_sets([500])[0])


@pytest.mark.parametrize("norm", ["l2", "intra", None])
@pytest.mark.parametrize("power", [0.3, 0.5, 1])
def test_vectors_match_the_equations(gmm, power, norm):
    sets = make_sets([40, 0, 700, 100])
    vectors = FisherVectorEncoder(power=power, norm=norm, gmm=gmm).fit_transform(sets)
    assert vectors.dtype == np.float32 and not vectors[1].any()
    for index in 0, 2, 3:
        expected = compute_reference_vector(sets[index], gmm).reshape(2, 5, 6)
        expected = np.sign(expected) * np.abs(expected) ** power
        if norm:
            expected /= np.linalg.norm(expected)
        if norm == "intra":
            expected /= np.sqrt((expected**2).sum(axis=(0, 2), keepdims=True) + 0.1 / 5)
            expected /= np.linalg.norm(expected)
        assert_allclose(vectors[index], expected.ravel(), atol=2e-4)


@given(st.lists(st.sampled_from([1, 47, 300, 512, 513, 9000]), min_size=1, max_size=12))
def test_vectors_are_identical_to_fisher_vector(gmm, sizes):
    sets = make_sets(sizes)
    for improved, options in (True, {}), (False, {"power": 1, "norm": None}):
        vectors = FisherVectorEncoder(gmm=gmm, **options).fit_transform(sets)
        assert_array_equal(vectors, [fisher_vector(x, gmm, improved) for x in sets])


@pytest.mark.parametrize("options", [{}, {"n_dims": 3, "power": 0.4, "norm": "intra"}])
def test_a_vector_is_independent_of_other_sets_and_n_jobs(options):
    sets = make_sets([5, 0, 600, 0, 9000, *range(70), 500, 500, 500, 500, 500])
    sets[0] = sets[0].astype(np.float32)
    encoder = FisherVectorEncoder(4, n_jobs=1, **options).fit(sets)
    expected = np.vstack([encoder.transform([x]) for x in sets])
    threaded = clone(encoder).set_params(n_jobs=3).fit(sets)
    assert_array_equal(threaded.transform(sets), expected)
    assert_array_equal(threaded.transform(sets[::-1])[::-1], expected)


@pytest.mark.parametrize("n_dims", [None, 4])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ">f4"])
def test_dtypes_and_containers_give_the_same_vectors(dtype, n_dims):
    values = np.random.default_rng(0).integers(2 if dtype is bool else 256, size=(6, 50, 20))
    encoder = FisherVectorEncoder(3, n_dims)
    expected = encoder.fit_transform(values.astype(float))
    batch = values.astype(dtype)
    for sets in batch, list(batch), batch.tolist(), pd.Series(list(batch)), batch.copy("F"):
        assert_array_equal(encoder.fit_transform(sets), expected)


def test_empty_sets_give_zeros_and_do_not_affect_the_fit():
    sets, empty_sets = make_sets([80, 90]), [None, [], (), np.empty(0), np.empty((0, 6), np.uint8)]
    encoder = FisherVectorEncoder(3, n_dims=2)
    vectors = encoder.fit_transform(empty_sets + sets)
    assert_array_equal(vectors, np.vstack([np.zeros((5, 12)), clone(encoder).fit_transform(sets)]))
    assert_array_equal(encoder.transform([None]), np.zeros((1, 12)))
    assert encoder.transform([]).shape == (0, 12)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_pca_matches_scikit_learn(offset):
    sets = make_sets([300, 700], d=20)
    encoder = FisherVectorEncoder(3, 4, power=1, norm=None)
    vectors = encoder.fit_transform([x + offset for x in sets])
    pca = PCA(4, svd_solver="full").fit(np.vstack(sets))
    expected = [compute_reference_vector(pca.transform(x), encoder.gmm_) for x in sets]
    assert_allclose(vectors, expected, atol=1e-4)


def test_the_sample_is_uniform_and_without_replacement():
    sets = np.split(np.arange(10_000)[:, None], [0, 10, 10, 7000, 9999])
    sample = _sample_descriptors(sets, 500, 0).ravel()
    assert len(np.unique(sample)) == 500
    assert kstest(sample, "uniform", (0, 10_000)).pvalue > 0.01
    assert_array_equal(_sample_descriptors(sets, 10_000, 0).ravel(), np.arange(10_000))


@pytest.mark.parametrize("shape", [(2, 1_000_000, 32), (5000, 400, 32)])
def test_memory_is_bounded(shape):
    descriptors = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    encoder = FisherVectorEncoder(2, 4, max_descriptors=2000, n_jobs=2)
    encoder.fit_transform(descriptors[:9, :600])  # compiles the kernels
    tracemalloc.start()
    encoder.fit_transform(descriptors)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < descriptors.nbytes / 8


def test_a_given_mixture_survives_clone_and_is_copied(gmm):
    sets = make_sets([60, 70])
    converted = DiagonalGMM.from_parameters(gmm.weights_, gmm.means_, gmm.covariances_)
    expected = [fisher_vector(x, gmm) for x in sets]
    for mixture in gmm, FrozenEstimator(gmm), converted:
        pipeline = make_pipeline(FisherVectorEncoder(gmm=mixture))
        assert_array_equal(clone(clone(pipeline)).fit_transform(sets), expected)
    pipeline.fit(sets)
    converted.means_ += 1
    assert_array_equal(pipeline.transform(sets), expected)


@pytest.mark.filterwarnings("error")
def test_grid_search_pickle_and_feature_names():
    labels = np.arange(24) % 2
    sets = [x * (1 + label) for x, label in zip(make_sets(range(40, 64)), labels, strict=True)]
    pipeline = make_pipeline(FisherVectorEncoder(3, max_iter=2), LinearSVC())
    grid = {"fishervectorencoder__n_dims": [None, 3], "fishervectorencoder__power": [0.5, 1]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(sets, labels)
    assert search.best_score_ == 1
    encoder = search.best_estimator_[0]
    restored = pickle.loads(pickle.dumps(encoder)).set_output(transform="pandas")
    table = restored.transform(sets)
    assert_array_equal(table, encoder.transform(sets))
    assert list(table) == [f"fishervectorencoder{i}" for i in range(encoder.n_features_out_)]


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (np.zeros((9, 6)), r"not shape \(9, 6\). Pass a single set as \[X\]"),
        (np.zeros((2, 3, 3, 6)), "reshape feature maps"),
        (iter([]), "not list_iterator"),
        ([np.zeros((9, 6)), np.zeros((9, 5))], r"6 features in X\[1\], but found 5"),
        ([np.zeros(6)], r"X\[0\] .* of shape \(6,\)"),
        (["image.png"], r"X\[0\] must be"),
        ([[[1, 2], [3]]], r"X\[0\] .* rows differ"),
        ([np.zeros((9, 6), complex)], "complex128"),
        ([np.ma.masked_equal(np.eye(6), 1)], "masked values"),
        ([np.eye(6), None, np.full((1, 6), np.nan)], r"NaN.* in X\[2\]"),
        ([np.eye(6), np.full((600, 6), np.inf)], r"infinity.* in X\[1\]"),
    ],
)
def test_invalid_sets_raise(sets, message):
    encoder = FisherVectorEncoder(2).fit(make_sets([50]))
    for method in encoder.transform, encoder.fit:
        with pytest.raises(ValueError, match=message):
            method(sets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"power": 0}, "power"),
        ({"norm": "l1"}, "norm"),
        ({"n_dims": 7}, "n_dims .* to 6, not 7"),
        ({"n_components": 51}, "n_samples=50"),
        ({"max_descriptors": 1}, "max_descriptors"),
        ({"gmm": GaussianMixture()}, "FrozenEstimator"),
        ({"gmm": DiagonalGMM.from_parameters([1], [[0]], [[1]])}, "1 features in X"),
        ({"gmm": DiagonalGMM(), "n_dims": 2}, "n_dims must be None"),
    ],
)
def test_invalid_parameters_are_named_in_the_error(options, message):
    with pytest.raises(ValueError, match=message):
        FisherVectorEncoder(2).set_params(**options).fit(make_sets([50]))


def test_an_unfitted_encoder_and_a_fit_without_descriptors_raise():
    with pytest.raises(NotFittedError):
        FisherVectorEncoder().transform(make_sets([5]))
    with pytest.raises(ValueError, match="no descriptors in any of its 2 sets"):
        FisherVectorEncoder().fit([None, []])


def test_the_documented_vlfeat_options_match_frozen_vlfeat():
    frozen = np.load(ROOT / "tests" / "data" / "vlfeat.npz")
    gmm = DiagonalGMM.from_parameters(frozen["weights"], frozen["means"], frozen["variances"])
    sets = [frozen["descriptors"]]
    (plain,) = FisherVectorEncoder(gmm=gmm, power=1, norm=None).fit_transform(sets)
    assert_allclose(plain, frozen["plain"], atol=2e-5)
    improved = FisherVectorEncoder(gmm=gmm).fit_transform(sets)
    assert compute_cosine(improved, frozen["improved"]) > 0.999999


def test_the_documented_example_and_conversion_match_scikit_image():
    page, names = (ROOT / "book" / "descriptors.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["accuracy"] > 0.8
    assert_allclose(names["vectors"], names["converted"], atol=1e-3)
    gmm, sets = names["gmm"], names["test_sets"]
    plain = FisherVectorEncoder(gmm=gmm, power=1, norm=None).fit_transform(sets)
    expected = [compute_skimage_vector(x.astype(float), gmm) for x in sets]
    assert_allclose(plain, expected, rtol=1e-3, atol=1e-3)
    # The page warns that scikit-image overflows on uint8.
    assert not np.allclose(*(feature.fisher_vector(x, gmm) for x in (sets[0], sets[0] * 1.0)))
