"""`make check-record`: name the chapters whose scores have changed since they were recorded."""

import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path

import click
import numpy as np

import fvrepro
from tests.record import scores

ROOT = Path(__file__).resolve().parents[2]
PROVENANCE_PATH = ROOT / "book" / "results" / "provenance.json"
EXPORT_DIRECTORY = ROOT / "_build" / "check-record"
TOLERANCE = 1e-5  # of an array's largest magnitude; float32 sums round at about 1e-6


class CheckError(click.ClickException):
    """The comparison could not be made."""

    exit_code = 2


def resolve_commit(revision, repository=ROOT):
    command = ["git", "rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}"]
    result = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    if result.returncode:
        raise CheckError(
            f"The commit {revision} is not in this clone. Fetch the full history with "
            "`git fetch --unshallow`, or name another commit with BASE."
        )
    return result.stdout.strip()


def is_recorded_at(commit, experiment):
    command = ["git", "show", f"{commit}:{PROVENANCE_PATH.relative_to(ROOT).as_posix()}"]
    return experiment in json.loads(subprocess.check_output(command, cwd=ROOT))


def group_experiments_by_commit(provenance, base=None):
    groups = defaultdict(list)
    for experiment in sorted(provenance.keys() - scores.TIMING_EXPERIMENTS):
        if experiment not in scores.EXPERIMENTS:
            raise CheckError(f"Add the experiment {experiment!r} to tests/record/scores.py.")
        commit = resolve_commit(base or provenance[experiment]["commit"])
        if base and not is_recorded_at(commit, experiment):
            click.echo(f"Skipping {experiment}, which {base} does not have.", err=True)
        else:
            groups[commit].append(experiment)
    return groups


def export_package(commit, directory, repository=ROOT):
    """Write `commit`'s package to `directory`. Unchanged files keep their compiled kernels."""
    command = ["git", "archive", "--format=zip", commit, "fvrepro"]
    archive = zipfile.ZipFile(io.BytesIO(subprocess.check_output(command, cwd=repository)))
    contents = {directory / n: archive.read(n) for n in archive.namelist() if not n.endswith("/")}
    for path in set(directory.rglob("*.py")) - contents.keys():
        path.unlink()
    for path, content in contents.items():
        if not (path.exists() and path.read_bytes() == content):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    for path in list(directory.rglob("*.pyc")):  # validated by a time stamp of whole seconds
        path.unlink()


def sample_dataset(data):
    """Return the fields of a `Dataset` of 120 training and 24 test images, with two folds."""
    dataset = fvrepro.load_dataset(data, image_size=96)
    random = np.random.default_rng(0)
    train = random.permutation(len(dataset.train_labels))[:120]
    test = random.permutation(len(dataset.test_labels))[:24]
    return {
        "train_images": dataset.train_images[train],
        "train_labels": dataset.train_labels[train],
        "test_images": dataset.test_images[test],
        "test_labels": dataset.test_labels[test],
        "folds": [np.arange(90), np.arange(30, 120)],
        "class_names": dataset.class_names,
        "kind": dataset.kind,
        "preparation": "",
    }


def compute_scores(source_directory, dataset_fields, experiments):
    """Run `scores.py` in a new process, on the package in `source_directory`."""
    with tempfile.TemporaryDirectory() as directory:
        dataset_path, output_path = Path(directory, "dataset"), Path(directory, "scores")
        dataset_path.write_bytes(pickle.dumps(dataset_fields))
        arguments = source_directory, dataset_path, output_path, *experiments
        environment = os.environ | {"PYTHONPATH": str(source_directory)}
        command = [sys.executable, scores.__file__, *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise CheckError(f"Scoring failed in {source_directory}:\n{result.stderr}")
        return pickle.loads(output_path.read_bytes())


def compute_relative_difference(expected, actual):
    """Return the largest difference over the largest magnitude; inf if shapes or NaNs differ."""
    if not np.array_equal(np.isfinite(expected), np.isfinite(actual)):
        return np.inf
    finite = np.isfinite(expected)
    difference = np.abs(expected[finite] - actual[finite]).max(initial=0)
    return float(difference / np.abs(expected[finite]).max(initial=1e-30))


def report_differences(expected_scores, actual_scores):
    """Print each experiment's largest difference, and return the chapters that have changed."""
    changed_chapters = set()
    for experiment, (chapter, _) in scores.EXPERIMENTS.items():
        if experiment not in expected_scores:
            continue
        difference, name = max(
            (compute_relative_difference(expected, actual_scores[experiment][name]), name)
            for name, expected in expected_scores[experiment].items()
        )
        line = f"{chapter:22}{experiment:13}{difference:8.2g}"
        if difference > TOLERANCE:
            changed_chapters.add(chapter)
            line += f"  CHANGED: {name}"
        click.echo(line)
    return sorted(changed_chapters)


@click.command()
@click.option("--data", default="demo", help="STL-10's directory; by default, the demo set.")
@click.option("--base", help="The commit to compare with; by default, each experiment's own.")
def main(data, base):
    """Compare the working tree's scores with the recorded commits'. Exit with 1 if they differ."""
    groups = group_experiments_by_commit(json.loads(PROVENANCE_PATH.read_text("utf-8")), base)
    dataset_fields, expected_scores = sample_dataset(data), {}
    for commit, experiments in groups.items():
        click.echo(f"Scoring at {commit[:7]}: {', '.join(experiments)}")
        export_package(commit, EXPORT_DIRECTORY)
        expected_scores |= compute_scores(EXPORT_DIRECTORY, dataset_fields, experiments)
    click.echo("Scoring in the working tree")
    actual_scores = compute_scores(ROOT, dataset_fields, list(expected_scores))
    if changed_chapters := report_differences(expected_scores, actual_scores):
        sys.exit(
            f"Restore the scores of these, or record them again: {', '.join(changed_chapters)}"
        )
    click.echo(f"No score differs by more than {TOLERANCE:g}: the record holds.")


if __name__ == "__main__":
    main()
