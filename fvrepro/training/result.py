"""What `train_classifier` returns, and the files that `fvrepro train` makes of it."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from fvrepro.datasets.loading import LabeledImages
from fvrepro.datasets.table import ImageTable
from fvrepro.persistence.model_file import save_model
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.recipes import find_recipe_name
from fvrepro.runtime.escaping import escape_csv_path, escape_csv_text
from fvrepro.runtime.files import write_atomically
from fvrepro.training import OUTPUT_FILES
from fvrepro.training.report import render_report
from fvrepro.training.scores import Scores, compute_scores, predict_from_metadata
from fvrepro.training.validation import Validation
from fvrepro.training.verdict import format_estimate, write_verdict


def _make_group_names(rows: pd.DataFrame) -> "pd.Series[str]":
    """Name a group by the first name that the user gave its images, or else by its number."""
    numbers = "#" + (rows["group_index"] + 1).astype(str)
    names = rows["group"].where(rows["group"] != "").groupby(rows["group_index"]).transform("first")
    # A declared group that had to be split keeps its name, so the split shows.
    return names.fillna(numbers)


def _summarize_scores(scores: Scores) -> dict[str, Any]:
    return {
        "n_scored": scores.n_images,
        "n_groups": scores.n_groups,
        "accuracy": scores.accuracy._asdict(),
        "balanced_accuracy": scores.balanced_accuracy._asdict(),
    }


class TrainingResult:
    """A fitted model, and the evidence of how good it is. :func:`train_classifier` returns it.

    Attributes
    ----------
    model : ImageClassifier
        Fitted on all the training images.
    verdict : str
        How good the model is, and on what.
    accuracy, balanced_accuracy
        Each has an ``estimate`` from 0 to 1, and ``low`` and ``high``, the ends of its 95%
        interval over groups.
    predictions : DataFrame
        The rows of ``predictions.csv``.
    summary : dict
        The contents of ``summary.json``.
    unreadable : dict
        The reason for each path that could not be read.
    """

    def __init__(
        self,
        model: ImageClassifier,
        table: ImageTable,
        loaded: LabeledImages,
        rows: pd.DataFrame,
        validation: Validation,
    ) -> None:
        self.model, self.validation, self.images = model, validation, loaded.images
        self.root, self.unreadable, self.blank = table.root, loaded.unreadable, loaded.blank
        self.resize_note, self.notes = (
            loaded.resize_note,
            [loaded.resize_note, *table.notes, *loaded.notes],
        )
        if len(model.encoders) > 1 and (name := find_recipe_name(model.encoder_)):
            self.notes.insert(
                0, f"The recipe {name} predicted held-out images best, and is the model."
            )
        held_out = validation.predictions.query("share == 1").set_index("image")
        rows = rows.join(held_out[["predicted", "confidence", "label_probability"]])
        is_training = rows["split"] == "train"
        self.rows = rows.assign(
            related_to_training=~is_training & rows["related"].isin(rows["related"][is_training]),
            majority=rows["label"][is_training].mode()[0],
            metadata=predict_from_metadata(rows),
        ).sort_values("position")
        self.rows["group"] = _make_group_names(self.rows)
        self.scored = scored = self.rows[self.rows["counted"]]
        self.scores = compute_scores(rows, scored)
        self.majority_scores = compute_scores(rows, scored, "majority")
        self.metadata_scores = compute_scores(rows, scored, "metadata")
        unrelated = scored[~scored["related_to_training"]]
        self.unrelated_scores = (
            compute_scores(rows, unrelated) if 0 < len(unrelated) < len(scored) else None
        )
        self.accuracy, self.balanced_accuracy = self.scores.accuracy, self.scores.balanced_accuracy
        self.verdict = write_verdict(
            self.rows, self.scores, self.unrelated_scores, self.metadata_scores
        )

    def __repr__(self) -> str:
        return f"<TrainingResult: {self.verdict}>"

    @property
    def predictions(self) -> pd.DataFrame:
        columns = ["path", "label", "predicted", "confidence", "counted", "group"]
        return self.rows.loc[self.rows["fold"] >= 0, columns].reset_index(drop=True)

    @property
    def summary(self) -> dict[str, Any]:
        unrelated = self.unrelated_scores
        return {
            "verdict": self.verdict,
            "classes": self.rows["label"].value_counts().sort_index().to_dict(),
            **_summarize_scores(self.scores),
            "majority_baseline": self.majority_scores.balanced_accuracy.estimate,
            "metadata_baseline": self.metadata_scores.balanced_accuracy.estimate,
            "n_related": int(self.scored["related_to_training"].sum()),
            "unrelated": unrelated and _summarize_scores(unrelated),
            "image_size": list(self.images.shape[1:3]),
            "notes": self.notes,
        }

    def tabulate_scores(self) -> pd.DataFrame:
        """Return the accuracies of the model and of the baselines, as text."""
        named_scores = {
            "The model": self.scores,
            "The model, without related images": self.unrelated_scores,
            "File format, size and aspect ratio only": self.metadata_scores,
            "Always the commonest class": self.majority_scores,
        }
        rows = [
            (
                name,
                format_estimate(scores.balanced_accuracy, 1),
                format_estimate(scores.accuracy, 1),
            )
            for name, scores in named_scores.items()
            if scores
        ]
        return pd.DataFrame(rows, columns=["Predictions", "Balanced accuracy", "Accuracy"])

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file, which holds some of the images."""
        page = render_report(self)
        with write_atomically(Path(path).expanduser()) as draft:
            draft.write_text(page, "utf-8")

    def write_files(self, directory: str | os.PathLike[str]) -> None:
        """Write the four files of ``fvrepro train`` to `directory`, replacing any that exist."""
        directory = Path(directory).expanduser()
        directory.mkdir(parents=True, exist_ok=True)
        model_path, table_path, summary_path, report_path = (directory / n for n in OUTPUT_FILES)
        save_model(self.model, model_path)
        table, text_columns = self.predictions, ["label", "predicted", "group"]
        table[text_columns] = table[text_columns].map(escape_csv_text)
        table["path"] = table["path"].map(escape_csv_path)
        table.to_csv(table_path, index=False, float_format="%.6g")
        summary_path.write_text(json.dumps(self.summary, indent=2) + "\n", "utf-8")
        self.write_report(report_path)
