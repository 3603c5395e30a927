"""The table of headline accuracies, and the summary that `fvrepro reproduce` prints."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from fvrepro.datasets import Dataset
from fvrepro.publish.formatting import format_mean_sd, format_table
from fvrepro.study import paper
from fvrepro.study.agreement import Agreement, measure_agreement
from fvrepro.study.record import RECORD_TITLE, Tables, read_tables
from fvrepro.study.run import Run


def _format_accuracies(tables: Tables) -> "pd.Series[str]":
    levels = tables["levels"].groupby(["levels", "ratio"])["accuracy"].agg(format_mean_sd)
    rows = {
        f"{paper.LEVEL_NAMES[level]}, 70% kept": levels[level, paper.SELECTION_RATIO]
        for level in paper.TABLE_3
    }
    rows["Levels 0–2, all kept"] = levels[2, 1.0]
    if "recipes" in tables:
        recipes = tables["recipes"].groupby("recipe")["accuracy"].agg(format_mean_sd)
        rows |= {f"Our `{name}` recipe": recipes[name] for name in ("fast", "best")}
    return pd.Series(rows)


def format_headline(tables_by_title: Mapping[str, Tables], include_paper: bool = True) -> str:
    """Tabulate the main accuracies, with a column for each run."""
    columns = {title: _format_accuracies(tables) for title, tables in tables_by_title.items()}
    table = pd.concat(columns, axis=1)
    if include_paper:
        printed = [*paper.TABLE_3.values(), paper.TABLE_1_MEANS[1.0]]
        table.insert(0, "Paper", pd.Series(map(paper.format_printed, printed), table.index[:4]))
    return format_table(table.rename_axis("Test accuracy, %"))


def format_agreement(agreement: Agreement) -> str:
    return (
        f"It {'agrees' if agreement.is_within_limits else 'does not agree'} with the record. "
        f"Over {agreement.n_results} shared results the largest gap is {agreement.max_gap:.2f} "
        f"points, and a table's mean gap is at most {agreement.max_mean_gap:.2f}. A change of seed "
        f"explains up to {agreement.gap_limit:.2f} and {agreement.mean_gap_limit:.2f}."
    )


def _format_baselines(data: Dataset, confusion: pd.DataFrame) -> str:
    class_counts = confusion.groupby("true_class")["count"].sum()
    correct = confusion.query("true_class == predicted_class").set_index("true_class")["count"]
    majority_accuracy = np.mean(data.test_labels == np.bincount(data.train_labels).argmax())
    chance_accuracy = 100 / (class_counts > 0).sum()
    return (
        "With levels 0–2 and 70% kept, the balanced accuracy is "
        f"{100 * (correct / class_counts).mean():.2f}%. Always predicting the majority class "
        f"scores {100 * majority_accuracy:.2f}%, or {chance_accuracy:.2f}% balanced.\n\n"
        "These are the paper's settings, for testing its claims. For a better classifier of your "
        "images, and a model that labels new files, use: fvrepro train DATA"
    )


def summarize_run(run: Run, results_directory: Path) -> str:
    """Summarize a run's tables. Only a run on STL-10 is compared with the paper and the record."""
    tables = read_tables(results_directory)
    if run.data.kind != "stl10":
        headline = format_headline({run.title: tables}, include_paper=False)
        if run.data.kind == "demo":
            return headline
        return f"{headline}\n\n{_format_baselines(run.data, tables['confusion'])}"
    headline = format_headline({RECORD_TITLE: run.record, run.title: tables})
    if not run.is_comparable_to_record:
        return f"{headline}\n\nIts settings are not the record's, so the two are not compared."
    return f"{headline}\n\n{format_agreement(measure_agreement(tables, run.record))}"
