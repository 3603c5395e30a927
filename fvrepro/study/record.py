"""Read and write a directory of result tables with their provenance, such as our STL-10 record."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import SoftFileLock

from fvrepro.runtime.escaping import escape_csv_text

_PACKAGE = Path(__file__).parents[1]
# A wheel has the notebooks and the book inside the package; a checkout has them beside it.
SOURCE_DIRECTORY = _PACKAGE / "_sources" if (_PACKAGE / "_sources").is_dir() else _PACKAGE.parent
RECORD_DIRECTORY = SOURCE_DIRECTORY / "book" / "results"
RECORD_TITLE = "Our record (STL-10)"

_USER_TEXT_COLUMNS = "true_class", "predicted_class"

Tables = Mapping[str, pd.DataFrame]


def read_tables(directory: Path) -> dict[str, pd.DataFrame]:
    converters = dict.fromkeys(_USER_TEXT_COLUMNS, lambda text: text.removeprefix("'"))
    return {
        path.stem: pd.read_csv(path, converters=converters, keep_default_na=False, na_values="")
        for path in sorted(directory.glob("*.csv"))
    }


def read_provenance(directory: Path) -> dict[str, Any]:
    path = directory / "provenance.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def write_tables(
    directory: Path, experiment: str, tables: Tables, provenance: dict[str, Any]
) -> None:
    """Add one experiment's tables and provenance to `directory`, and keep the others'."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        escaped = {
            key: table[key].map(escape_csv_text) for key in _USER_TEXT_COLUMNS if key in table
        }
        table.assign(**escaped).to_csv(directory / f"{name}.csv", index=False, float_format="%.7g")
    with SoftFileLock(directory / "provenance.lock", timeout=60):  # chapters may run concurrently
        entries = read_provenance(directory) | {experiment: provenance | {"tables": sorted(tables)}}
        document = json.dumps(entries, indent=1, sort_keys=True)
        (directory / "provenance.json").write_text(document + "\n", "utf-8")
