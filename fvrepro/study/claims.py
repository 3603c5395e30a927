"""The decision rules that turn a confidence interval into a verdict on a claim."""

from collections.abc import Mapping

import pandas as pd

from fvrepro.runtime.checks import check_choice
from fvrepro.study.intervals import Effect

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
MARGIN = 1.0  # of equivalence and non-inferiority, in points of accuracy


def decide_verdict(rule: str, low: float, high: float) -> str:
    """Apply a rule to the interval from `low` to `high`.

    The rules are "better" (superiority), "no worse" (non-inferiority) and "no different"
    (equivalence), with a margin of one point.
    """
    rules = {  # whether the claim holds on the whole interval, and whether it fails on all of it
        "better": (low > 0, high <= 0),
        "no worse": (low >= -MARGIN, high < -MARGIN),
        "no different": (low >= -MARGIN and high <= MARGIN, low > MARGIN or high < -MARGIN),
    }
    check_choice("rule", rule, rules)
    holds, fails = rules[rule]
    return REPRODUCED if holds else NOT_REPRODUCED if fails else INCONCLUSIVE


def evaluate_claims(claims: Mapping[str, tuple[str, str, Effect]]) -> pd.DataFrame:
    """Tabulate claims, each given as ``name: (statement, rule, effect)``, with their verdicts."""
    return pd.DataFrame(
        {"claim": name, "statement": statement, "rule": rule}
        | effect._asdict()
        | {"verdict": decide_verdict(rule, effect.low, effect.high)}
        for name, (statement, rule, effect) in claims.items()
    )
