"""The parameters that notebooks and `-p` set."""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.method.saliency import METHODS
from fvrepro.method.softmax import SoftmaxClassifier
from fvrepro.runtime.checks import check_choice, check_integer, check_number
from fvrepro.runtime.threads import count_threads
from fvrepro.study.profiles import PROFILES

# These describe one machine, so provenance.json omits them.
MACHINE_PARAMETERS = "data", "include", "scheduler", "cache", "tables", "jobs"
_DEFAULT_ENCODER = PatchFisherEncoder()


def _define_field(default: Any, value_type: type, description: str) -> Any:
    return field(default=default, metadata={"type": value_type, "description": description})


@dataclass(frozen=True)
class Settings:
    """Every parameter of a run. An invalid value raises ValueError here, before any work."""

    profile: str = _define_field("demo", str, "`demo`, `quick`, `paper` or `extended`")
    data: str | None = _define_field(
        None, str, "STL-10's directory or its parent, an image directory, or a CSV file"
    )
    seed: int = _define_field(0, int, "Seeds sampling, EM, and the split and folds of your images")
    n_folds: int | None = _define_field(None, int, "Use the first 1 to 10; None: the profile's")
    n_components: int | None = _define_field(None, int, "Gaussians per region; None: the profile's")
    saliency: str = _define_field(_DEFAULT_ENCODER.saliency, str, "`sdsp` or `spectral`")
    saliency_quantile: float = _define_field(
        _DEFAULT_ENCODER.saliency_quantile, float, "The least salient fraction is never sampled"
    )
    C: float = _define_field(SoftmaxClassifier().C, float, "Inverse of the softmax's weight decay")
    image_size: int | None = _define_field(None, int, "Side to which your images are resized")
    include: str | None = _define_field(None, str, "Read only the image files that match this glob")
    jobs: int = _define_field(-1, int, "Threads; -1 uses every core")
    scheduler: str | None = _define_field(None, str, "Address of a Dask scheduler")
    cache: str | None = _define_field(
        "_build/.fvrepro/cache", str, "Directory of finished folds; the command's is in `--out`"
    )
    tables: str = _define_field("_build/tables", str, "Output directory of a chapter run alone")

    def __post_init__(self) -> None:
        check_choice("profile", self.profile, PROFILES)
        check_choice("saliency", self.saliency, METHODS)
        check_integer("seed", self.seed, 0, 2**31)
        check_number("saliency_quantile", self.saliency_quantile, 0, 1, ends="[)")
        check_number("C", self.C, 0, math.inf, ends="()")
        count_threads(self.jobs)
        for name, low, high in (
            ("n_folds", 1, 10),
            ("n_components", 1, 65536),
            ("image_size", 24, 4096),
        ):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), low, high)
        for name in "data", "include", "scheduler", "cache", "tables":
            if not isinstance(getattr(self, name), str | os.PathLike | None):
                raise ValueError(f"{name} must be text, not {getattr(self, name)!r}")
        if self.profile == "demo" and self.data not in (None, "demo"):
            raise ValueError("the demo profile has its own data; add --profile quick to use yours")
        if self.profile != "demo" and self.data is None:
            raise ValueError(
                f"the {self.profile} profile needs --data: an image directory, a CSV file, or "
                "STL-10, which `fvrepro fetch` downloads"
            )

    @classmethod
    def from_strings(cls, strings: Mapping[str, str]) -> Self:
        """Parse command-line values, given by parameter name."""
        return cls(**{name: _parse_value(name, text) for name, text in strings.items()})


def _parse_value(name: str, text: str) -> Any:
    parameters = {parameter.name: parameter for parameter in fields(Settings)}
    if name not in parameters:
        matches = difflib.get_close_matches(name, parameters, 1)
        hint = (
            f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(parameters)}"
        )
        raise ValueError(f"there is no parameter {name!r}; {hint}")
    if text == "None" and (parameters[name].default is None or name == "cache"):
        return None
    value_type = parameters[name].metadata["type"]
    try:
        return value_type(text)
    except ValueError:
        expected = "an integer" if value_type is int else "a number"
        raise ValueError(f"{name} must be {expected}, not {text!r}") from None
