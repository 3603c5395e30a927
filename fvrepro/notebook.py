"""The helpers that the book's chapters share. Importing this module sets the plot style."""

import os

import pandas as pd
from IPython.display import Markdown, display

from fvrepro.extensions.feature_maps import compute_boundary_distance, estimate_foreground
from fvrepro.method.saliency import compute_sdsp
from fvrepro.pipeline.overlay import render_evidence
from fvrepro.publish.formatting import (
    escape_markdown,
    format_effect,
    format_mean_sd,
    format_signed,
    format_table,
    format_verdicts,
)
from fvrepro.publish.plotting import (
    BLUE,
    COLORS,
    GRAY,
    MARKERS,
    ORANGE,
    RED,
    create_axes_grid,
    make_class_labels,
    plot_image,
    tile_images,
)
from fvrepro.runtime.threads import limit_blas_threads, map_in_threads
from fvrepro.study import paper
from fvrepro.study.claims import decide_verdict, evaluate_claims
from fvrepro.study.evaluation import compute_fold_accuracies
from fvrepro.study.intervals import compute_t_interval
from fvrepro.study.record import RECORD_TITLE
from fvrepro.study.run import Run

__all__ = [
    "BLUE",
    "COLORS",
    "GRAY",
    "MARKERS",
    "NBVAL_CHECKS_ENABLED",
    "ORANGE",
    "RECORD_TITLE",
    "RED",
    "Run",
    "compute_fold_accuracies",
    "compute_t_interval",
    "create_axes_grid",
    "decide_verdict",
    "escape_markdown",
    "evaluate_claims",
    "estimate_foreground",
    "format_effect",
    "format_mean_sd",
    "format_signed",
    "format_verdicts",
    "limit_blas_threads",
    "make_class_labels",
    "map_in_threads",
    "paper",
    "plot_image",
    "render_evidence",
    "compute_sdsp",
    "show_markdown",
    "show_table",
    "compute_boundary_distance",
    "tile_images",
]

# True only under `pytest --nbval`, so that a reader's edit never fails a chapter's assertions.
NBVAL_CHECKS_ENABLED = "FVREPRO_GUARDS" in os.environ


def show_markdown(text: str, title: str = "") -> None:
    """Display Markdown, under a bold `title` if there is one."""
    display(Markdown(f"**{title}**\n\n{text}" if title else text))


def show_table(table: pd.DataFrame, title: str = "", digits: int = 2) -> None:
    """Display a table as Markdown, with floats to `digits` decimals and any named index."""
    show_markdown(format_table(table, digits), title)
