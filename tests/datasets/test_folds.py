"""The splitter keeps groups together, and spreads each class over the folds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fvrepro.datasets.folds import assign_folds
from fvrepro.training.validation import NEVER_HELD_OUT, assign_validation_folds


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 20)), min_size=1), st.booleans())
def test_a_group_has_one_fold_and_no_fold_holds_out_a_whole_class(rows, fits_are_cheap):
    labels, groups = np.transpose(rows)
    folds = assign_validation_folds(labels, groups, 0, fits_are_cheap)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(10))


@given(st.lists(st.integers(1, 30), min_size=2, max_size=8), st.none() | st.integers(0, 9))
def test_every_class_is_spread_evenly(counts, seed):
    labels = np.repeat(range(len(counts)), counts)
    folds = assign_folds(labels, np.arange(len(labels)), 5, seed)
    for rows in labels >= 0, *(labels == label for label in range(len(counts))):
        assert np.ptp(np.bincount(folds[rows], minlength=5)) <= 1


def test_a_large_set_holds_out_one_fold_unless_a_class_is_rare():
    labels, groups = np.arange(6000) % 2, np.arange(6000)
    folds = assign_validation_folds(labels, groups, 0, False)
    assert set(folds) == {NEVER_HELD_OUT, 0} and (folds == 0).sum() == 1500
    labels[:8] = 2
    assert set(assign_validation_folds(labels, groups, 0, False)) == {0, 1, 2, 3}
