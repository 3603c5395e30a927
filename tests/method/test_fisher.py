from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture

from fvrepro import DiagonalGMM, fisher_vector
from fvrepro.method.gmm import StandardizedGMM
from fvrepro.method.kernels.statistics import compute_statistics
from tests.oracles.equations import compute_reference_vector
from tests.oracles.peers import (
    compute_cosine,
    compute_skimage_vector,
    make_sklearn_gmm,
    normalize_power_l2,
)


def make_descriptors_and_gmm(n=200, k=7, d=5, seed=0, spread=1.0):
    random = np.random.default_rng(seed)
    means, variances = random.normal(0, spread, (k, d)), random.uniform(0.5, 2, (k, d))
    components = random.integers(k, size=n)
    x = random.normal(means[components], np.sqrt(variances[components]))
    return x, make_sklearn_gmm(random.dirichlet(np.full(k, 5.0)), means, variances)


@given(st.integers(1, 700), st.integers(1, 70), st.integers(1, 40), st.integers(0, 99))
def test_matches_the_equations_at_any_shape(n, k, d, seed):
    x, gmm = make_descriptors_and_gmm(n, k, d, seed)
    assert_allclose(
        fisher_vector(x, gmm, improved=False),
        compute_reference_vector(x, gmm),
        atol=3e-4,
        rtol=1e-3,
    )


@given(st.integers(1, 150), st.integers(1, 70), st.integers(1, 40), st.sampled_from([0.1, 0.7]))
def test_dense_and_sparse_paths_give_identical_statistics(n, k, d, spread):
    x, gmm = make_descriptors_and_gmm(n, k, d, spread=spread)  # overlapping, so dense posteriors
    gmm = StandardizedGMM.from_estimator(gmm)
    dense, sparse = (  # More than one cell always takes the sparse path.
        compute_statistics(gmm.pack(x), np.zeros(n, np.int32), n_cells, gmm.mixture, 1e-6)
        for n_cells in (1, 2)
    )
    assert_array_equal(dense[0][0], sparse[0][0])
    assert_array_equal(dense[1][0], sparse[1][0])
    assert dense[2] == sparse[2]


def test_matches_scikit_image():
    x, _ = make_descriptors_and_gmm()
    gmm = GaussianMixture(6, covariance_type="diag", random_state=0).fit(x)
    assert_allclose(
        fisher_vector(x[:50], gmm, False), compute_skimage_vector(x[:50], gmm), atol=2e-5
    )


def test_matches_frozen_vlfeat_and_its_exact_zeros():
    frozen = np.load(Path(__file__).parents[1] / "data" / "vlfeat.npz")
    gmm = make_sklearn_gmm(frozen["weights"], frozen["means"], frozen["variances"])
    plain = fisher_vector(frozen["descriptors"], gmm, improved=False)
    assert_allclose(plain, frozen["plain"], atol=2e-5)
    assert_array_equal(plain == 0, frozen["plain"] == 0)
    assert (plain == 0).sum() == 4 * 2 * 19
    assert compute_cosine(fisher_vector(frozen["descriptors"], gmm), frozen["improved"]) > 0.999999


@pytest.mark.parametrize(("posterior", "is_included"), [(1.1e-6, True), (0.9e-6, False)])
def test_posterior_cutoff_is_1e_6(posterior, is_included):
    gmm = make_sklearn_gmm([0.5, 0.5], [[0], [np.sqrt(-2 * np.log(posterior))]], [[1], [1]])
    assert (fisher_vector([[0.0]], gmm)[1] != 0) == is_included


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-30), (0, 1e30)])
def test_vector_is_invariant_to_scale_and_offset(offset, scale):
    x, gmm = make_descriptors_and_gmm()
    transformed = make_sklearn_gmm(
        gmm.weights_, gmm.means_ * scale + offset, gmm.covariances_ * scale**2
    )
    assert_allclose(
        fisher_vector(x * scale + offset, transformed, False),
        compute_reference_vector(x, gmm),
        atol=1e-4,
    )


def test_a_descriptor_far_from_every_mean():
    x, gmm = make_descriptors_and_gmm()
    x[0] += 100 * np.sqrt(gmm.covariances_.max())
    assert_allclose(
        fisher_vector(x, gmm, False), compute_reference_vector(x, gmm), rtol=1e-3, atol=1e-4
    )


def test_ill_conditioned_components():
    x, gmm = make_descriptors_and_gmm(k=6)
    gmm.means_[:3] += 3000
    x[:100] += 3000
    assert_allclose(fisher_vector(x, gmm, False), compute_reference_vector(x, gmm), atol=1e-3)


@pytest.mark.parametrize("n", [600, 20_000])
def test_vector_is_independent_of_n_jobs_and_memory_layout(n):
    x, gmm = make_descriptors_and_gmm(n)
    expected = fisher_vector(x, gmm, n_jobs=1)
    for descriptors in x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x.tolist():
        assert_array_equal(fisher_vector(descriptors, gmm, n_jobs=3), expected)
    assert_allclose(expected, normalize_power_l2(compute_reference_vector(x, gmm)), atol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("row", [0, 199])
def test_non_finite_and_overflowing_values_raise(value, row):
    x, gmm = make_descriptors_and_gmm()
    x[row, 2] = value
    with pytest.raises(ValueError, match="NaN|too far"):
        fisher_vector(x, gmm)


@pytest.mark.parametrize("shape", [(0, 5), (5,), (3, 4), (3, 6), (2, 3, 5)])
def test_invalid_shapes_raise(shape):
    with pytest.raises(ValueError, match="descriptors"):
        fisher_vector(np.zeros(shape), make_descriptors_and_gmm()[1])


def test_invalid_mixtures_raise():
    x, gmm = make_descriptors_and_gmm(k=5)
    with pytest.raises(NotFittedError):
        fisher_vector(x, DiagonalGMM())
    with pytest.raises(ValueError, match="diagonal"):  # tied covariances are (5, 5) too
        fisher_vector(x, GaussianMixture(5, covariance_type="tied", random_state=0).fit(x))
    truncated = SimpleNamespace(
        weights_=gmm.weights_[:4], means_=gmm.means_, covariances_=gmm.covariances_
    )
    with pytest.raises(ValueError, match="weight"):
        fisher_vector(x, truncated)
    gmm.means_[2, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fisher_vector(x, gmm)
