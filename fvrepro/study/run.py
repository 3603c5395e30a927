"""A chapter's settings, resolved against its data set."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fvrepro._typing import ImageArray, IndexArray
from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.runtime.threads import count_threads
from fvrepro.study.digest import CODE_DIGEST
from fvrepro.study.loading import load_dataset
from fvrepro.study.profiles import PROFILES
from fvrepro.study.provenance import describe_environment, describe_results
from fvrepro.study.record import RECORD_DIRECTORY, read_provenance, read_tables, write_tables
from fvrepro.study.settings import MACHINE_PARAMETERS, Settings


class Run:
    """The data set and the experiment sizes that a chapter's parameters select.

    Attributes
    ----------
    data : Dataset
    n_folds, n_curve_folds, n_validation_folds : int
        The number of folds for the tables, for Figure 5, and for sweeps and ablations.
    n_components : int
        Gaussians per region.
    includes_extras : bool
        Whether the profile runs the repeats, controls, baselines and our recipes.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.data = load_dataset(
            settings.data or "demo",
            image_size=settings.image_size,
            random_state=settings.seed,
            include=settings.include,
            n_jobs=settings.jobs,
        )
        profile = PROFILES[settings.profile]
        self.n_folds = min(settings.n_folds or profile.n_folds, len(self.data.folds))
        self.n_curve_folds = min(profile.n_curve_folds, self.n_folds)
        self.n_validation_folds = min(profile.n_validation_folds, self.n_folds)
        self.n_components = settings.n_components or profile.n_components
        self.includes_extras = profile.includes_extras
        if settings.jobs != -1:
            threadpool_limits(count_threads(settings.jobs), "blas")

    @classmethod
    def from_parameters(cls, namespace: Mapping[str, Any]) -> Self:
        """Create a run from the variables in `namespace` that are named like a parameter.

        A chapter passes ``globals()``, in the cell after its parameters cell: papermill inserts
        its values between the two.
        """
        names = {field.name for field in fields(Settings)} & namespace.keys()
        return cls(Settings(**{name: namespace[name] for name in names}))

    @property
    def title(self) -> str:
        """The label of this run's tables and plots."""
        if self.data.kind == "demo":
            return "This run (demo images, not STL-10)"
        source = "STL-10" if self.data.kind == "stl10" else "your images"
        return f"This run ({self.settings.profile}, {source})"

    @cached_property
    def record(self) -> dict[str, pd.DataFrame]:
        """The tables of our recorded run on STL-10, by name."""
        return read_tables(RECORD_DIRECTORY)

    @property
    def record_provenance(self) -> dict[str, Any]:
        """The record's ``provenance.json``, by experiment."""
        return read_provenance(RECORD_DIRECTORY)

    @property
    def is_comparable_to_record(self) -> bool:
        """Whether this run differs from the record only in its seed and its number of folds."""
        names = "saliency", "saliency_quantile", "C"
        has_defaults = all(getattr(self.settings, key) == getattr(Settings, key) for key in names)
        has_full_size = self.n_components == PROFILES["extended"].n_components
        return self.data.kind == "stl10" and has_defaults and has_full_size

    @cached_property
    def _data_checksum(self) -> str:
        return self.data.checksum

    def sample_images(self, count: int) -> tuple[ImageArray, IndexArray]:
        """Return up to `count` evenly spaced training images, and their labels."""
        n_images = len(self.data.train_labels)
        indices = np.linspace(0, n_images - 1, min(count, n_images)).astype(int)
        return self.data.train_images[indices], self.data.train_labels[indices]

    def make_encoder(self, **overrides: Any) -> PatchFisherEncoder:
        """Return an unfitted `PatchFisherEncoder` with this run's settings and `overrides`."""
        encoder = PatchFisherEncoder(
            n_components=self.n_components,
            saliency=self.settings.saliency,
            saliency_quantile=self.settings.saliency_quantile,
            n_jobs=self.settings.jobs,
            random_state=self.settings.seed,
        )
        encoder.set_params(**overrides)
        return encoder

    def save_tables(
        self, experiment: str, results: pd.DataFrame | None, /, **tables: pd.DataFrame
    ) -> None:
        """Write each of `tables` as a CSV file, with the provenance of `evaluate`'s `results`.

        Pass ``results=None`` for tables that were computed in this process, without `evaluate`.
        """
        if results is None:
            provenance = describe_environment(self.make_encoder())
        else:
            provenance = describe_results(results)
        settings = asdict(self.settings) | {
            "n_folds": self.n_folds,
            "n_components": self.n_components,
        }
        provenance |= {
            "code_digest": CODE_DIGEST,
            "settings": {key: settings[key] for key in settings if key not in MACHINE_PARAMETERS},
            "seed": self.settings.seed,
            "data": {"kind": self.data.kind, "sha256": self._data_checksum},
        }
        write_tables(Path(self.settings.tables).expanduser(), experiment, tables, provenance)
        vars(self).pop("record", None)  # `fvrepro record` writes into the record itself
