"""Render a training result as one HTML page, which needs no other file and no network."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd
from PIL import Image

from fvrepro.images.errors import normalize_filename
from fvrepro.pipeline.overlay import render_evidence
from fvrepro.runtime.escaping import escape_control_characters
from fvrepro.training.diagnostics import (
    compute_learning_curve,
    find_mistakes,
    find_suspect_labels,
    tabulate_classes,
)
from fvrepro.training.verdict import format_estimate, has_metadata_shortcut

if TYPE_CHECKING:
    from fvrepro.training.result import TrainingResult

_N_SHOWN_MISTAKES = 6
_MAX_MATRIX_CLASSES = 50
_MAX_IMAGE_SIZE = 1024, 384  # width and height of an embedded image


def _encode_mistake(result: "TrainingResult", row: Any) -> str:
    """Return a JPEG data URL of the image, beside its evidence map if the model has one."""
    model = result.validation.fold_models[row.fold]
    (pixels,) = model.prepare_images(result.images[row.position][None])
    if hasattr(model, "explain"):
        maps = model.explain(pixels[None])[0]
        pixels = render_evidence(pixels, maps[list(model.classes_).index(row.predicted)])
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_MAX_IMAGE_SIZE)
    image.save(file, "JPEG", quality=92)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _list_paths(rows: pd.DataFrame, key: str) -> list[list[Path]]:
    """Return the paths of each `key` that several rows share, largest set first."""
    shared = rows[rows.duplicated(key, keep=False)].groupby(key, sort=False)["path"]
    return sorted(shared.agg(list), key=len, reverse=True)


def _collect_file_lists(result: "TrainingResult") -> dict[str, Iterable[list[Path]]]:
    rows = result.rows
    has_conflict = rows.groupby("duplicate")["label"].transform("nunique") > 1
    is_leaked = rows.groupby("duplicate")["split"].transform("nunique") > 1
    related = result.scored["path"][result.scored["related_to_training"]]
    return {
        "Duplicates whose labels conflict": _list_paths(rows[has_conflict], "duplicate"),
        "Duplicates across the split": _list_paths(rows[is_leaked & ~has_conflict], "duplicate"),
        "Duplicates": _list_paths(rows[~is_leaked & ~has_conflict], "duplicate"),
        "Test images that are related to training images": [[path] for path in related],
        "Groups of related images": _list_paths(rows.drop_duplicates("duplicate"), "related"),
        "Blank images, which are kept": [[path] for path in result.blank],
    }


def render_report(result: "TrainingResult") -> str:
    def format_path(path: Path) -> str:
        is_inside = path.is_relative_to(result.root)
        return normalize_filename((path.relative_to(result.root) if is_inside else path).as_posix())

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"path": format_path, "estimate": format_estimate}
    scored, classes = result.scored, tabulate_classes(result.rows)
    mistakes, matrix = find_mistakes(scored), None
    if len(classes) <= _MAX_MATRIX_CLASSES:
        matrix = pd.crosstab(scored["label"], scored["predicted"])
        matrix = matrix.reindex(index=classes.index, columns=classes.index, fill_value=0)
    worst = list(mistakes.head(_N_SHOWN_MISTAKES).itertuples())
    page = environment.get_template("report.html.jinja").render(
        result=result,
        name=normalize_filename(result.root.resolve().name),
        classes=classes,
        matrix=matrix,
        confusions=mistakes.value_counts(["label", "predicted"]).head(5),
        mistakes=[(row, _encode_mistake(result, row)) for row in worst],
        suspects=find_suspect_labels(scored),
        curve=compute_learning_curve(result.rows, result.validation.predictions),
        has_shortcut=has_metadata_shortcut(result.scores, result.metadata_scores),
        file_lists=_collect_file_lists(result),
    )
    return escape_control_characters(page)
