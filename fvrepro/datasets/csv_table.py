"""Read a label table as spreadsheets and public data sets save it."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import islice
from pathlib import Path

from fvrepro.datasets.names import parse_split
from fvrepro.datasets.scanner import Row, Scanner
from fvrepro.datasets.walking import iter_image_files
from fvrepro.images.errors import DataError, format_relative_path, format_truncated_list

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 50
# Each field's column names, in order of priority, in lower case and without punctuation.
_COLUMN_NAMES = {
    "path": (
        "path",
        "(file|image|img|rel|relative|full)paths?|paths",
        "(image|img|photo|picture)?(file|filename)s?|(image|img|photo|picture)(name|s)?|fname",
        "(image|img|photo|file)(id|index)",
        "id|name|idcode",
    ),
    "label": (
        "label",
        "(class|category|label)(name|label)|labels|class|classes|category",
        "target|species|breed|diagnosis|dx|(class|category|label)(id|index)",
    ),
    "group": (
        "group",
        "group(s|id|name)",
        "(patient|subject|participant|person|animal|case)(id)?",
        "(lesion|specimen|slide|video|clip|object)id|specimen|slide|video|clip",
    ),
    "split": ("split", "splits|set|subset|partition|usage|phase|dataset|datasplit|traintest"),
}


def _match_columns(header: list[str], field: str) -> list[int]:
    """Return the indices of the columns with the highest-priority name for `field`."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    for regex in _COLUMN_NAMES[field]:
        if indices := [index for index, name in enumerate(names) if re.fullmatch(regex, name)]:
            return indices
    return []


def _parse_file(path: Path) -> tuple[int, list[str], dict[int, list[str]]]:
    """Return the header's row number, the header, and the cells of each later row by number.

    The header is the first row with a path and a label column, by any delimiter.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    text = unicodedata.normalize("NFC", content.decode(json.detect_encoding(content), "replace"))
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        lines = enumerate(([cell.strip() for cell in cells] for cells in reader), start=1)
        try:
            for header_number, header in islice(lines, _MAX_HEADER_ROW):
                if _match_columns(header, "path") and _match_columns(header, "label"):
                    records = {
                        number: cells + [""] * (len(header) - len(cells))
                        for number, cells in lines
                        if any(cells) and cells != header
                    }
                    return header_number, header, records
        except csv.Error as error:
            raise DataError(f"{path}, row {reader.line_num}: {error}.") from error
    first_line = text.strip().partition("\n")[0].strip()[:80]
    raise DataError(
        f'{path} has no header row with the columns "path" and "label"; it starts with '
        f"{first_line!r}. Add such a row, or rename the columns."
    )


class CsvTable:
    """The label table in the file `path`, whose images `scanner` filters."""

    def __init__(self, path: Path, scanner: Scanner) -> None:
        self.path, self._scanner = path, scanner
        self._resolved_directory = path.parent.resolve()
        self._header_number, self.header, self._records = _parse_file(path)

    @cached_property
    def _paths_by_ending(self) -> dict[str, list[Path]]:
        """Maps each lower-case ending of a relative path, with and without its suffix, to files."""
        paths_by_ending = defaultdict(list)
        for path in iter_image_files(self.path.parent):
            relative_path = format_relative_path(path, self.path.parent)
            parts = f"{self._resolved_directory.name}/{relative_path}".lower().split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                paths_by_ending[ending].append(path)
                paths_by_ending[ending.rpartition(".")[0]].append(path)
        return paths_by_ending

    def _find_files(self, cell: str) -> list[Path]:
        """Return the file at the path `cell`, or else every image whose path ends with it."""
        cell_path = Path(cell.replace("\\", "/"))
        if cell_path.is_absolute() and cell_path.is_relative_to(self._resolved_directory):
            cell_path = cell_path.relative_to(self._resolved_directory)
        if os.path.isfile(path := self.path.parent / cell_path):  # noqa: PTH113 (never raises)
            return [path]
        # A path from another machine is matched from the name of the table's directory onwards.
        ending = f"/{cell_path.as_posix()}".lower()
        start = max(0, ending.rfind(f"/{self._resolved_directory.name.lower()}/"))
        return self._paths_by_ending.get(ending[start:].lstrip("/"), [])

    def find_listed_files(self) -> set[Path]:
        """Return the files that the path column refers to, even in invalid rows."""
        columns = _match_columns(self.header, "path")
        cells = (record[column] for record in self._records.values() for column in columns)
        return {path for cell in cells for path in self._find_files(cell)}

    def _select_columns(self) -> dict[str, int]:
        """Return the index of each field's column, and add a note that names them."""
        header, columns = self.header, {}
        for field in _COLUMN_NAMES:
            indices = _match_columns(header, field)
            if len(indices) > 1:
                names = " and ".join(f'"{header[index]}"' for index in indices)
                raise DataError(
                    f"{self.path}, row {self._header_number}: the {field} column is ambiguous "
                    f'between {names}. Give exactly one column the name "{field}".'
                )
            if indices:
                columns[field] = indices[0]
        if "split" in columns:
            values = {cells[columns["split"]] for cells in self._records.values()}
            is_explicit = header[columns["split"]].lower() == "split" and any(values)
            if not is_explicit and not any(map(parse_split, values)):
                del columns["split"]  # empty, or a column such as "phase" with another meaning
        sources = ", ".join(f'{field}s from "{header[index]}"' for field, index in columns.items())
        unused = [name for i, name in enumerate(header) if name and i not in columns.values()]
        self._scanner.notes.append(
            f"The table is {self._scanner.format_path(self.path)}: {sources}."
            + (f" Columns not used: {', '.join(unused)}." if unused else "")
        )
        return columns

    def _parse_row(self, path: str, label: str, split: str, group: str = "") -> Row | None:
        """Return the row for one record's cells, or None if it is excluded or is unlabelled."""
        if "\n" in (text := path + label + split + group):
            raise DataError("a value spans several lines; check for an unclosed quotation mark")
        if "\N{REPLACEMENT CHARACTER}" in text:
            raise DataError('the text is not UTF-8. Save the file as "CSV UTF-8"')
        if not path:
            raise DataError("the path is empty")
        if not (split_name := parse_split(split)):
            raise DataError(f'the split is "{split}"; expected train, test or validation')
        if not label:
            if split_name != "train":
                return None
            raise DataError(f"{path} has no label")
        if not (candidates := self._find_files(path)):
            raise DataError(f"{path} was not found (paths are relative to the table's directory)")
        files = list(filter(self._scanner.is_included, candidates))
        if len(files) > 1:
            first, second = map(self._scanner.format_path, files[:2])
            raise DataError(f"{path} is ambiguous: it matches {first} and {second}")
        return Row(files[0], label, group, split_name) if files else None

    def read_rows(self, default_split: str = "train") -> list[Row]:
        """Return a row for each listed file. Raises DataError that names each invalid row."""
        columns, errors = self._select_columns(), []
        numbered_rows: dict[Path, tuple[int, Row]] = {}
        for number, cells in self._records.items():
            fields = {"split": default_split} | {name: cells[i] for name, i in columns.items()}
            try:
                if any(cells[len(self.header) :]):
                    raise DataError("it has more cells than the header; quote any delimiter")
                if row := self._parse_row(**fields):
                    first_number, first_row = numbered_rows.setdefault(row.path, (number, row))
                    if row != first_row:
                        conflict = f"another label, group or split in row {first_number}"
                        raise DataError(f"{fields['path']} has {conflict}")
            except DataError as error:
                errors.append(f"{self.path}, row {number}: {error}.")
        if errors:
            raise DataError(format_truncated_list(errors, 10))
        if skipped_count := len(self._records) - len(numbered_rows):
            reasons = "repeated, not included, or unlabelled test images"
            self._scanner.notes.append(f"Rows skipped as {reasons}: {skipped_count:,}.")
        return [row for _, row in numbered_rows.values()]
