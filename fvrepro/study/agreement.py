"""Test whether a run differs from the record by more than a change of seed explains."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from fvrepro.study.record import Tables

_COMPARED_TABLES = "levels", "selection", "sampling"
_TAIL_PROBABILITY = 0.05 / 4  # two two-sided tests share a false-alarm rate of 5%


class Agreement(NamedTuple):
    """Absolute differences between a run and the record, and their limits, in points."""

    n_results: int
    max_gap: float  # of a single result
    gap_limit: float
    max_mean_gap: float  # of a table's mean, which detects a small shift of all its results
    mean_gap_limit: float

    @property
    def is_within_limits(self) -> bool:
        return self.max_gap <= self.gap_limit and self.max_mean_gap <= self.mean_gap_limit


def _compute_gap_limit(seed_results: pd.DataFrame, n_comparisons: int) -> float:
    """Return the Bonferroni-corrected limit on the difference between two seeds' accuracies."""
    pooled_std = seed_results.groupby(["levels", "ratio"])["accuracy"].var().mean() ** 0.5
    # The two ratios of a level share an encoder, so they count as one sample.
    degrees_of_freedom = (seed_results["seed"].nunique() - 1) * seed_results["levels"].nunique()
    quantile = stats.t.isf(_TAIL_PROBABILITY / n_comparisons, degrees_of_freedom)
    return float(quantile * np.sqrt(2) * pooled_std)


def measure_agreement(tables: Tables, record: Tables) -> Agreement:
    """Compare the accuracies of every fold and setting that `tables` and `record` both have."""
    gaps_by_table = []
    for name in _COMPARED_TABLES:
        key_columns = [column for column in record[name] if column != "accuracy"]
        merged = tables[name].merge(record[name], on=key_columns, suffixes=("", "_recorded"))
        gaps_by_table.append(merged["accuracy"] - merged["accuracy_recorded"])
    gaps = pd.concat(gaps_by_table).abs()
    mean_gaps = pd.Series([table_gaps.mean() for table_gaps in gaps_by_table]).abs()
    return Agreement(
        n_results=len(gaps),
        max_gap=gaps.max(),
        gap_limit=_compute_gap_limit(record["seeds"], len(gaps)),
        max_mean_gap=mean_gaps.max(),
        mean_gap_limit=_compute_gap_limit(record["seeds"], len(mean_gaps)),
    )
