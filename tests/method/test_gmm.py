import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from fvrepro import DiagonalGMM, fisher_vector
from fvrepro.method.em import MixtureParameters, run_e_step, run_m_step
from fvrepro.method.kernels.statistics import pack_descriptors
from tests.oracles.peers import fit_sklearn_gmm, make_sklearn_gmm


def make_descriptors(n=1500, d=6, k=5, seed=0, spread=2.0):
    return make_blobs(n, d, centers=k, cluster_std=spread, random_state=seed)[0]


def run_em(x, parameters, iteration_count, variance_floor):
    """Return the final parameters, and the mean log-likelihood at the last E step."""
    points = pack_descriptors(x, np.zeros(x.shape[1]), np.ones(x.shape[1]))
    for _ in range(iteration_count):
        statistics = run_e_step(points, parameters)
        parameters = run_m_step(statistics, parameters, variance_floor)
    return parameters, statistics.log_likelihood / len(x)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_follows_scikit_learn_step_for_step():
    x = make_descriptors()
    initial = MixtureParameters(np.full(8, 1 / 8), x[:8].copy(), np.full((8, 6), 9.0))
    model, bound = run_em(x, initial, 5, 0)
    expected = fit_sklearn_gmm(x, initial, 5, reg_covar=0)
    for actual, reference in zip(
        model, (expected.weights_, expected.means_, expected.covariances_), strict=True
    ):
        assert_allclose(actual, reference, rtol=1e-3, atol=1e-4)
    assert bound == pytest.approx(expected.lower_bound_, abs=1e-4)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_finds_the_mixture_that_scikit_learn_finds(offset):
    x = make_descriptors(spread=0.1)
    actual = DiagonalGMM(5).fit(x + offset)
    reference = GaussianMixture(5, covariance_type="diag", random_state=0).fit(x)
    actual_order, reference_order = (
        np.argsort(actual.means_[:, 0]),
        np.argsort(reference.means_[:, 0]),
    )
    assert_allclose(
        actual.means_[actual_order] - offset, reference.means_[reference_order], atol=1e-4
    )
    assert_allclose(
        actual.covariances_[actual_order], reference.covariances_[reference_order], rtol=1e-3
    )
    assert actual.converged_


@given(st.integers(1, 12), st.integers(1, 20), st.integers(0, 99))
def test_likelihood_is_non_decreasing_and_score_matches_scikit_learn(k, d, seed):
    x = make_descriptors(600, d, seed=seed)
    gmm = DiagonalGMM(k, max_iter=12, tol=0, random_state=seed).fit(x)
    assert gmm.n_iter_ == 12
    assert np.diff(gmm.lower_bounds_).min() > -1e-4
    oracle = make_sklearn_gmm(gmm.weights_, gmm.means_, gmm.covariances_)
    assert gmm.score(x) == pytest.approx(oracle.score(x), abs=1e-3)


def test_an_empty_component_is_reinitialized():
    x = make_descriptors(k=2)
    model = MixtureParameters(
        np.full(2, 0.5), np.array([x.mean(axis=0), np.full(6, 1e3)]), np.full((2, 6), 9.0)
    )
    model, _ = run_em(x, model, 30, 1e-6)
    assert_allclose(model.weights, 0.5, atol=0.02)
    assert_allclose(model.variances, 4, rtol=0.25)


def test_constant_descriptors_get_the_variance_floor():
    x = np.vstack([make_descriptors(), np.full((900, 6), 30.0)]).astype(np.float32)
    gmm = DiagonalGMM(6).fit(x)
    constant = gmm.means_[:, 0].argmax()
    assert gmm.weights_[constant] == pytest.approx(900 / 2400, abs=1e-4)
    assert_allclose(gmm.covariances_[constant], 1e-6 * x.var(axis=0), rtol=1e-3)
    oracle = make_sklearn_gmm(gmm.weights_, gmm.means_, gmm.covariances_)
    assert gmm.score(x) == pytest.approx(oracle.score(x.astype(float)), abs=1e-3)


@pytest.mark.parametrize("distinct_count", [1, 3])
def test_more_gaussians_than_distinct_points(distinct_count):
    x = np.repeat(np.eye(3)[:distinct_count], 20, axis=0)
    gmm = DiagonalGMM(8).fit(x)
    for point in x[::20]:
        is_at_point = np.abs(gmm.means_ - point).max(axis=1) < 1e-5
        assert gmm.weights_[is_at_point].sum() == pytest.approx(1 / distinct_count, abs=1e-5)
    assert np.linalg.norm(fisher_vector(x, gmm)) == pytest.approx(1, abs=1e-5)


def test_fit_is_independent_of_n_jobs():
    x = make_descriptors(10_000)
    serial, threaded = (DiagonalGMM(9, max_iter=5, tol=0, n_jobs=n).fit(x) for n in (1, 3))
    assert_array_equal(serial.means_, threaded.means_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 2.5}, "n_components"),
        ({"n_components": 2000}, "n_samples=1500"),
        ({"tol": -1}, "tol"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_parameters_are_named_in_the_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        DiagonalGMM(**parameters).fit(make_descriptors())


@given(st.integers(1, 12), st.integers(1, 20), st.sampled_from([1e-3, 1, 1e3]))
def test_score_samples_bic_and_aic_match_scikit_learn(k, d, scale):
    x = make_descriptors(1200, d) * scale
    gmm = DiagonalGMM(k, max_iter=3, tol=0).fit(x[:500])
    oracle = make_sklearn_gmm(gmm.weights_, gmm.means_, gmm.covariances_)
    assert_allclose(gmm.score_samples(x), oracle.score_samples(x), rtol=1e-5, atol=2e-3)
    assert gmm.bic(x) == pytest.approx(oracle.bic(x), abs=0.5)  # One parameter adds 7.
    assert gmm.aic(x) == pytest.approx(oracle.aic(x), abs=0.5)


def test_descriptor_sets_are_concatenated():
    x = make_descriptors(600, spread=0.5)
    expected = DiagonalGMM(5).fit(x)
    ragged = [None, x[:10], x[:0], [], x[10:].tolist()]
    for sets in ragged, tuple(ragged), np.array(ragged, object), x.reshape(20, 30, 6):
        gmm = DiagonalGMM(5).fit(sets)
        assert_array_equal(gmm.means_, expected.means_)
        assert_array_equal(gmm.score_samples(sets), expected.score_samples(x))
        assert gmm.bic(sets) == expected.bic(x)
    with pytest.raises(ValueError, match=r"6 features in X\[1\], but found 5"):
        DiagonalGMM(5).fit([x, x[:, :5]])


def test_unconverged_em_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not DiagonalGMM(9, max_iter=2).fit(make_descriptors()).converged_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{"tol": 0}, {"warn_unconverged": False}, {"tol": 1e3}])
def test_fixed_iterations_and_convergence_do_not_warn(options):
    assert DiagonalGMM(9, max_iter=2, **options).fit(make_descriptors()).n_iter_ == 2
