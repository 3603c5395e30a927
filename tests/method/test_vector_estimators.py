"""Selection and the two classifiers, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mutual_info_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fvrepro import DiagonalGMM, MutualInfoSelector, RidgeClassifier, SoftmaxClassifier
from fvrepro.extensions import ridge
from fvrepro.method.design import DesignMatrix


@parametrize_with_checks(
    [DiagonalGMM(2), MutualInfoSelector(), SoftmaxClassifier(1), RidgeClassifier()]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def make_vectors(n, d, n_classes, seed=0):
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(n_classes), random.integers(n_classes, size=n - n_classes)])
    x = random.normal(size=(n, d)) + 0.4 * random.normal(size=(n_classes, d))[labels]
    return np.where(random.random((n, d)) < 0.2, 0, x) / np.sqrt(d), labels


@given(st.integers(20, 300), st.integers(1, 20), st.integers(2, 6), st.integers(0, 99))
def test_mutual_information_is_scikit_learns_in_bits(n, d, n_classes, seed):
    x, labels = make_vectors(n, d, n_classes, seed)
    nats = mutual_info_classif(x >= 0, labels, discrete_features=True)
    assert_allclose(MutualInfoSelector().fit(x, labels).scores_, nats / np.log(2), atol=1e-12)


@given(st.integers(10, 60), st.integers(2, 5), st.integers(0, 99))
def test_ignoring_zeros_scores_the_other_values_times_their_share(n, n_classes, seed):
    x, labels = make_vectors(n, 8, n_classes, seed)
    x[np.random.default_rng(seed).random(x.shape) < np.linspace(0, 1, 8)] = 0
    nats = [
        mutual_info_score(labels[column != 0], column[column != 0] > 0) * np.mean(column != 0)
        if column.any()
        else 0
        for column in x.T
    ]
    scores = MutualInfoSelector(zeros="ignore").fit(x, labels).scores_
    assert_allclose(scores * np.log(2), nats, atol=1e-12)


@pytest.mark.parametrize("copies", [1, 2])
def test_deflation_is_kernel_ridge_on_a_lowered_diagonal(copies):
    x, labels = make_vectors(40, 300, 3)
    x, labels = x.repeat(copies, axis=0), labels.repeat(copies)
    n, x = len(x), x - x.mean(axis=0)
    gram = x @ x.T + 0.05 * np.eye(n)
    gram += gram.diagonal().mean() / n
    residual = np.diag(1 / np.linalg.inv(gram).diagonal())
    gram -= 0.5 * residual / np.linalg.eigvals(np.linalg.solve(gram, residual)).real.max()
    system = np.block([[gram, np.ones((n, 1))], [np.ones(n), 0]])
    dual_coef = np.linalg.solve(system, np.vstack([np.eye(3)[labels], np.zeros(3)]))[:n]
    actual, plain = (RidgeClassifier(deflation=d).fit(x, labels).coef_ for d in (0.5, 0))
    assert abs(actual - dual_coef.T @ x).max() < 0.05 * abs(actual - plain).max()


def test_the_best_columns_keep_their_values_and_order():
    x, labels = make_vectors(100, 9000, 3)
    selector = MutualInfoSelector(0.25).fit(x, labels)
    kept = selector.get_support()
    assert kept.sum() == 2250
    assert selector.scores_[kept].min() >= selector.scores_[~kept].max()
    assert_array_equal(selector.transform(x), x[:, kept])
    assert_array_equal(selector.scores_[-50:], MutualInfoSelector().fit(x[:, -50:], labels).scores_)


def test_equal_information_is_a_tie_and_goes_to_the_lower_index():
    labels = np.repeat(np.arange(5), 7)
    column = np.where(np.arange(35) % 7 < np.array([1, 6, 3, 0, 4])[labels], 1.0, -1.0)
    x = np.stack(
        [sign * np.roll(column, 7 * shift) for shift in range(5) for sign in (1, -1)], axis=1
    )
    selector = MutualInfoSelector(0.3).fit(x, labels)
    assert len(set(selector.scores_)) == 1
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize("d", [10, 9000])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax_is_logistic_regression(d, n_classes, dtype):
    x, labels = make_vectors(160, d, n_classes)
    x[1], labels[1] = x[0], labels[0]  # a repeated image makes the Gram matrix singular
    actual = SoftmaxClassifier(50).fit((x[:80] + 1).astype(dtype), labels[:80])
    expected = LogisticRegression(tol=1e-10, max_iter=5000).fit(
        x[:80], labels[:80], np.full(80, 50)
    )
    assert_allclose(
        actual.predict_proba((x[80:] + 1).astype(dtype)), expected.predict_proba(x[80:]), atol=2e-3
    )


@pytest.mark.parametrize("d", [10, 500])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_iterative", [False, True])
def test_default_ridge_is_the_exact_solution(d, scale, dtype, is_iterative, monkeypatch):
    if is_iterative:
        monkeypatch.setattr(ridge, "MAX_FACTOR_SIZE", 0)
        monkeypatch.setattr(ridge, "_N_LANDMARKS", 20)
    x, labels = make_vectors(240, d, 4)
    x, weights = (scale * (x + 0.1) * np.geomspace(0.2, 5, d)).astype(dtype), 1 + labels[:160] / 2
    actual = RidgeClassifier().fit(x[:160], labels[:160], weights)
    exact = Ridge(0.05, solver="svd").fit(x[:160].astype(float), np.eye(4)[labels[:160]], weights)
    assert_allclose(
        actual.decision_function(x), exact.predict(x), atol=5e-3 if is_iterative else 2e-4
    )


@pytest.mark.parametrize(("copies", "alpha"), [(1, 0.05), (100, 0.05), (600, 0.3)])
def test_an_automatic_decay_grows_with_the_vectors_past_ten_thousand(copies, alpha):
    x, labels = make_vectors(100, 5, 3)
    many = np.tile(x / 1000, (copies, 1)), np.tile(labels, copies)
    exact = Ridge(alpha).fit(many[0], np.eye(3)[many[1]]).coef_
    for arguments in many, (x / 1000, labels, np.full(100, copies)):
        assert_allclose(RidgeClassifier("auto").fit(*arguments).coef_, exact, rtol=1e-3)


def test_raw_digits_need_no_scaling():
    x, labels = load_digits(return_X_y=True)
    exact = Ridge(0.05).fit(x[:900], np.eye(10)[labels[:900]]).predict(x[900:]).argmax(axis=1)
    assert_array_equal(RidgeClassifier().fit(x[:900], labels[:900]).predict(x[900:]), exact)
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    for scale in 1e-3, 1, 100:
        exact.fit(x[:300] * scale, labels[:300], np.full(300, 1000))
        actual = SoftmaxClassifier().fit(x[:300] * scale, labels[:300])
        assert actual.score(x * scale, exact.predict(x * scale)) > 0.98


def test_one_large_feature_does_not_dominate_a_wide_softmax():
    x, labels = make_vectors(200, 400, 3)
    x[:, 0] *= 1e4
    single, double = (SoftmaxClassifier().fit(x[:100].astype(t), labels[:100]) for t in "fd")
    assert single.score(x[100:], labels[100:]) > 0.95
    assert_allclose(single.predict_proba(x[100:]), double.predict_proba(x[100:]), atol=1e-3)


@pytest.mark.parametrize("is_iterative", [False, True])
def test_held_out_scores_are_those_of_a_fit_without_the_group(is_iterative, monkeypatch):
    monkeypatch.setattr(ridge, "MAX_FACTOR_SIZE", 0 if is_iterative else 100)
    (x, labels), groups = make_vectors(30, 80, 3), np.arange(30) % 13
    weights = 1 + np.arange(30) / 30
    held_out = RidgeClassifier(tol=1e-8).fit_design(
        DesignMatrix.from_vectors(x), labels, weights, groups
    )
    scored = np.isfinite(held_out[:, 0])
    assert scored.sum() in (range(4, 10) if is_iterative else [30])
    for out in [scored] if is_iterative else [groups == group for group in range(13)]:
        refitted = Ridge(0.05).fit(x[~out], np.eye(3)[labels[~out]], weights[~out])
        assert_allclose(held_out[out], refitted.predict(x[out]), atol=1e-6)


def test_a_ridge_that_runs_out_of_iterations_says_so(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_FACTOR_SIZE", 0)
    monkeypatch.setattr(ridge, "_N_LANDMARKS", 2)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        RidgeClassifier(max_iter=1).fit(*make_vectors(50, 40, 3))


def test_the_ridge_is_refused_and_not_changed_when_memory_is_short(monkeypatch):
    x, labels = make_vectors(2600, 2600, 3)
    monkeypatch.setattr("fvrepro.runtime.memory.get_available_memory", lambda: 10**8)
    with pytest.raises(MemoryError, match="A ridge on 2,600 vectors needs"):
        RidgeClassifier(deflation=0.5).fit(x.astype(np.float32), labels)
