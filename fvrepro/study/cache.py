"""The on-disk cache of fold results. A truncated or corrupt entry counts as a miss."""

import gzip
import os
import pickle
import warnings
import zlib
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from fvrepro.datasets import Dataset
from fvrepro.runtime.files import write_atomically
from fvrepro.study.fingerprint import FingerprintError, compute_fingerprint
from fvrepro.study.scoring import FoldResult


class FoldCache:
    """The entries for one call of `evaluate`. With `directory=None`, nothing is cached."""

    def __init__(
        self,
        directory: str | os.PathLike[str] | None,
        models: Mapping[Hashable, Any],
        data: Dataset,
        split: str,
        inspect: Callable[[Any], Any] | None,
    ) -> None:
        self._model_keys: dict[Hashable, str] = {}
        if directory is None:
            return
        self._directory = Path(directory).expanduser()
        self._directory.mkdir(parents=True, exist_ok=True)
        data_key = data.checksum, data.train_groups, data.test_groups, split
        for name, model in models.items():
            try:
                self._inspect_key = compute_fingerprint(inspect) if inspect else None
                self._model_keys[name] = compute_fingerprint(model, data_key)
            except FingerprintError as error:
                warnings.warn(f"The model {name!r} is not cached: {error}", stacklevel=3)

    def _get_path(self, name: Hashable, fold: int) -> Path:
        return self._directory / f"{self._model_keys[name][:32]}-{fold}.gz"

    def load(self, name: Hashable, fold: int) -> FoldResult | None:
        """Return the cached result, or None. A call without `inspect` accepts any entry."""
        if name not in self._model_keys:
            return None
        result: FoldResult
        try:
            content = gzip.decompress(self._get_path(name, fold).read_bytes())
            inspect_key, result = pickle.loads(content)
        except (OSError, EOFError, zlib.error):
            return None
        if self._inspect_key is None:
            return result._replace(inspected=None)
        return result if inspect_key == self._inspect_key else None

    def store(self, name: Hashable, fold: int, result: FoldResult) -> None:
        if name not in self._model_keys:
            return
        content = gzip.compress(cloudpickle.dumps((self._inspect_key, result)), compresslevel=1)
        try:
            with write_atomically(self._get_path(name, fold)) as temporary_path:
                temporary_path.write_bytes(content)
        except OSError as error:
            raise OSError(
                f"A finished fold could not be saved in {self._directory}: "
                f"{os.strerror(error.errno or 0)}. "
                "If the disk is full, free some space and run again; finished folds are kept."
            ) from error
