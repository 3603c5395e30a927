"""Read labels, groups and splits from file paths, with a regular expression."""

import re

from fvrepro.datasets.names import parse_split
from fvrepro.datasets.scanner import Row, Scanner
from fvrepro.images.errors import DataError


def read_pattern_rows(scanner: Scanner, pattern: str) -> list[Row]:
    """Search `pattern` in each image's relative POSIX path. Images that do not match are skipped.

    An optional `group` that is not matched means no group, and such a `split` means training.
    """
    try:
        regex = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise DataError(f"pattern '{pattern}' is not a regular expression: {error}.") from error
    if "label" not in regex.groupindex or regex.groupindex.keys() - {"label", "group", "split"}:
        raise DataError(
            "pattern must have the named group (?P<label>...), and may have (?P<group>...) and "
            f"(?P<split>...), but '{regex.pattern}' has: {', '.join(regex.groupindex) or 'none'}."
        )
    rows: list[Row] = []
    unmatched_paths = []
    for path in scanner.iter_images(scanner.root):
        relative_path = scanner.format_path(path)
        match = regex.search(relative_path)
        if not match or not match["label"]:
            unmatched_paths.append(relative_path)
            continue
        fields = match.groupdict(default="")
        split = parse_split(fields.get("split") or "train")
        if not split:
            raise DataError(
                f'pattern gives {relative_path} the split "{fields["split"]}"; '
                "expected train, test or validation."
            )
        rows.append(Row(path, fields["label"], fields.get("group", ""), split))
    if unmatched_paths and not rows:
        raise DataError(
            f"pattern '{regex.pattern}' matches none of the {len(unmatched_paths):,} image paths "
            f"under {scanner.root}, such as {unmatched_paths[0]}."
        )
    scanner.notes.append("The labels come from the paths, by the pattern.")
    if unmatched_paths:
        scanner.notes.append(
            f"Images that do not match the pattern are not used: {len(unmatched_paths):,}, "
            f"such as {unmatched_paths[0]}."
        )
    return rows
