"""Find the label table that lies in a directory and lists its images."""

from collections.abc import Iterator

from fvrepro.datasets.csv_table import CsvTable
from fvrepro.datasets.names import parse_split
from fvrepro.datasets.scanner import Row, Scanner
from fvrepro.images.errors import DataError

TABLE_SUFFIXES = ".csv", ".tsv"
_PREDICTION_COLUMNS = {"predicted", "confidence"}  # written by `train` and by `predict`


def _iter_label_tables(scanner: Scanner) -> Iterator[CsvTable]:
    """Yield the user's tables in the root, its only subdirectory and its split directories."""
    subdirectories = scanner.list_image_directories(scanner.root)
    if len(subdirectories) > 1:
        subdirectories = [path for path in subdirectories if parse_split(path.name, exact=True)]
    for directory in scanner.root, *subdirectories:
        for path in scanner.list_files(directory, TABLE_SUFFIXES):
            try:
                table = CsvTable(path, scanner)
            except DataError:
                reason = 'it is not a table with the columns "path" and "label"'
                scanner.notes.append(f"{scanner.format_path(path)} is not used: {reason}.")
                continue
            is_template = "submission" in path.name.lower()  # a competition's, with dummy labels
            if not is_template and not _PREDICTION_COLUMNS.issubset(table.header):
                yield table


def read_discovered_rows(scanner: Scanner) -> list[Row] | None:
    """Read the table in the root that lists at least half of the training images, if any does.

    Tables that are named for splits, such as train.csv and test.csv, count as one. Rows without
    a split take it from their top-level directories, if all are named for splits.
    """
    tables = list(_iter_label_tables(scanner))
    splits = {table: parse_split(scanner.format_path(table.path)) for table in tables}
    images = scanner.iter_images(scanner.root) if tables else ()
    top_names = {path: scanner.format_path(path).partition("/")[0] for path in images}
    top_splits = {name: parse_split(name) or "" for name in set(top_names.values())}
    required = {path for path, name in top_names.items() if top_splits[name] != "test"}
    required = required or set(top_names)
    listed = {table: top_names.keys() & table.find_listed_files() for table in tables}
    candidates = [[table] for table in tables if not splits[table]]
    if "train" in splits.values():
        candidates.append([table for table in tables if splits[table]])
    selected = []
    for parts in candidates:
        covered = {path for table in parts for path in required & listed[table]}
        if covered and 2 * len(covered) >= len(required):
            selected.append(parts)
    if len(selected) > 1:
        names = ", ".join(str(table.path) for parts in selected for table in parts)
        raise DataError(f"Several tables list the images of {scanner.root}. Pass one: {names}")
    if not selected:
        scanner.notes += [
            f"{scanner.format_path(table.path)} lists {len(listed[table]):,} of the "
            f"{len(top_names):,} images, and is not used. To use it, pass {table.path}."
            for table in tables
        ]
        return None
    rows: list[Row] = []
    for table in selected[0]:
        try:
            rows += table.read_rows(splits[table] or "train")
        except DataError as error:
            advice = f"Correct the table, or ignore it with --include '!{table.path.name}'."
            raise DataError(f"{error}\n{advice}") from error
    if unlisted_count := len(top_names.keys() - {row.path for row in rows}):
        scanner.notes.append(f"Images that the table does not label: {unlisted_count:,}.")
    row_splits = [top_splits.get(top_names.get(row.path, ""), "") for row in rows]
    keeps_split = any(row.split != "train" or row.label == top_names.get(row.path) for row in rows)
    if keeps_split or not all(row_splits) or "train" not in row_splits:
        return rows
    return [row._replace(split=split) for row, split in zip(rows, row_splits, strict=True)]
