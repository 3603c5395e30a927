"""The four profiles, which set how much of the study runs."""

from typing import NamedTuple


class Profile(NamedTuple):
    n_folds: int  # for the tables
    n_curve_folds: int  # for Figure 5
    n_validation_folds: int  # for the saliency sweep and the ablations
    n_components: int
    includes_extras: bool  # repeats, controls, ablations and our recipes


PROFILES = {
    "demo": Profile(3, 3, 1, n_components=16, includes_extras=True),
    "quick": Profile(1, 1, 1, n_components=256, includes_extras=False),
    "paper": Profile(10, 1, 1, n_components=256, includes_extras=False),
    "extended": Profile(10, 10, 3, n_components=256, includes_extras=True),
}
