"""The `fvrepro` command. Each subcommand imports what is slow, so that output starts at once."""

import errno
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

import click

from fvrepro.pipeline import RECIPES
from fvrepro.runtime.console import PortableGroup, handle_sigterm
from fvrepro.runtime.escaping import escape_control_characters
from fvrepro.runtime.files import write_atomically
from fvrepro.runtime.garbage_collection import freeze_allocations
from fvrepro.runtime.output import OutputDirectory
from fvrepro.study.profiles import PROFILES
from fvrepro.training import OUTPUT_FILES

if TYPE_CHECKING:
    from fvrepro.study.settings import Settings

_DIRECTORY = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)
_include_option = click.option(
    "--include",
    multiple=True,
    metavar="GLOB",
    help='Read only the files that match; "!GLOB" leaves files out. May be repeated.',
)
_jobs_option = click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Threads.  [default: every core]"
)


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Convert the errors that a user can fix to one message and exit status 1."""
    try:
        yield
    except BrokenPipeError:
        raise  # click exits without a message
    except (ValueError, RuntimeError, MemoryError, OSError) as error:
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Free some space and run the command again."
        raise click.ClickException(
            f"{escape_control_characters(error)}{advice if is_disk_full else ''}"
        ) from error


def _print_message(message: object) -> None:
    click.echo(escape_control_characters(message), err=True)


@click.group(cls=PortableGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fvrepro")
def main() -> None:
    """Reproduce "Local Patch Vectors Encoded by Fisher Vectors for Image Classification".

    Or use its method on your own images, with train and predict.
    """


def _parse_image_size(context: object, parameter: object, text: str | None) -> Any:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.lower())):
        raise click.BadParameter(f"expected N or HEIGHTxWIDTH, such as 192 or 64x768, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


@main.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    type=_DIRECTORY,
    default="trained",
    show_default=True,
    help=f"The directory for {', '.join(OUTPUT_FILES)}.",
)
@click.option(
    "--recipe", type=click.Choice(RECIPES), default="auto", show_default=True, help="The model."
)
@click.option(
    "--pattern",
    metavar="REGEX",
    help="Take each file's (?P<label>...), and any group and split, from its relative path.",
)
@click.option(
    "--image-size",
    metavar="N|HxW",
    callback=_parse_image_size,
    help="Read and encode the images at this size.  [default: 96 to 192]",
)
@_include_option
@click.option(
    "--seed",
    "random_state",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Seeds the model and the folds.",
)
@_jobs_option
def train(data: Path, out: Path, jobs: int | None, **options: Any) -> None:
    """Train a model on DATA, and report its accuracy on new objects.

    DATA is a directory with a subdirectory for each class, or a CSV file with the columns path
    and label, and optionally group and split.
    """
    _print_message(f"Training on {data}")
    output = OutputDirectory(out, owned_names=OUTPUT_FILES)
    with _convert_errors(), handle_sigterm(), output.claim(_print_message):
        output.check_no_conflicts(OUTPUT_FILES)
        from fvrepro.training.progress import Progress

        with Progress(True).show_stage("Loading libraries"), freeze_allocations():
            from fvrepro.training.train import train_classifier
        result = train_classifier(data, n_jobs=jobs or -1, verbose=True, **options)
        with Progress(True).show_stage("Writing the report"):
            result.write_files(output.staging)
        output.publish(_print_message)
    table = result.tabulate_scores().set_index("Predictions").rename_axis(None).to_string()
    lines = [
        f"{result.verdict}\n\n{table}\n",
        *result.notes[: result.notes.index(result.resize_note) + 1],
        f"Open {out / 'report.html'}",
        f"To label new files: fvrepro predict {shlex.quote(str(out / 'model.fvr'))} PATH...",
    ]
    _print_message("")
    click.echo(escape_control_characters("\n".join(lines)))


@contextmanager
def _open_csv_stream(out: Path | None) -> Iterator[TextIO]:
    """Open `out`, or standard output. A file is replaced only once the new one is complete."""
    with ExitStack() as stack:
        if out and str(out) != "-" and (out.is_file() or not out.exists()):
            out.parent.mkdir(parents=True, exist_ok=True)
            out = stack.enter_context(write_atomically(out.resolve()))
        yield cast(TextIO, stack.enter_context(click.open_file(out or "-", "w", "utf-8")))


@main.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(readable=False), metavar="PATH..."
)
@click.option("--out", type=_FILE, help="Write the CSV here.  [default: standard output]")
@click.option(
    "--explain", type=_DIRECTORY, help="Draw each prediction's evidence in this directory."
)
@_include_option
@_jobs_option
def predict(
    model: Path,
    paths: tuple[str, ...],
    out: Path | None,
    explain: Path | None,
    include: tuple[str, ...],
    jobs: int | None,
) -> None:
    """Label image files, or all those under directories, with a MODEL that train made.

    A file that cannot be read is named and skipped, and the exit status is then 1.
    """
    with freeze_allocations():
        from tqdm import tqdm

        from fvrepro.images.decoding import get_image_suffixes
        from fvrepro.persistence.model_file import load_model
        from fvrepro.training.prediction import iter_input_files, write_predictions

    if out and (
        out.resolve() == model.resolve() or out.suffix.lower() in {".fvr", *get_image_suffixes()}
    ):
        raise click.UsageError(f"--out names the CSV file to write, which {out} cannot be.")
    failure_count = 0

    def report_failure(reason: object) -> None:
        nonlocal failure_count
        failure_count += 1
        tqdm.write(escape_control_characters(reason), sys.stderr)

    with _convert_errors(), handle_sigterm():
        with freeze_allocations():  # the first kernel imports the rest of Numba
            classifier = load_model(model)
        classifier.encoder_.set_params(n_jobs=jobs or -1)
        if explain:
            explain.mkdir(parents=True, exist_ok=True)
        is_quiet = not sys.stderr.isatty() or (not out and sys.stdout.isatty())
        files = iter_input_files(paths, include, report_failure)
        with _open_csv_stream(out) as stream, tqdm(files, unit=" files", disable=is_quiet) as bar:
            row_count, unfamiliar_count = write_predictions(
                classifier, bar, stream, on_unreadable=report_failure, evidence_directory=explain
            )
            if not row_count:
                raise ValueError("No file could be labelled.")
    if classifier.novelty_ is None:
        _print_message(
            f"{model} predates the unfamiliar column, which is empty. Train again to fill it."
        )
    else:
        advice = " Their labels are unreliable, whatever their confidence." * bool(unfamiliar_count)
        _print_message(
            f"Unfamiliar images: {unfamiliar_count:,} of {row_count:,} (about 2% is usual).{advice}"
        )
    if failure_count:
        raise click.ClickException(f"Labelled {row_count:,}, and skipped {failure_count:,}.")


def _parse_settings(
    options: dict[str, str | None], parameters: Iterable[tuple[str, str]], output: OutputDirectory
) -> "Settings":
    """Merge `reproduce`'s named options and its `-p` pairs."""
    from fvrepro.study.settings import Settings

    strings = {name: text for name, text in options.items() if text is not None}
    for name, text in parameters:
        if strings.setdefault(name, text) != text:
            raise click.UsageError(f"{name} is given twice, as {strings[name]!r} and as {text!r}")
    if "tables" in strings:
        raise click.UsageError("The tables go to results/ in --out; set that instead.")
    for name in "data", "cache":  # the notebooks run in another working directory
        if name in strings and strings[name] not in ("demo", "None"):
            strings[name] = str(Path(strings[name]).expanduser().resolve())
    defaults = {"cache": str(output.cache), "tables": str(output.staging / "results")}
    try:
        return Settings.from_strings(defaults | strings)
    except ValueError as error:
        raise click.UsageError(str(error)) from error


@main.command()
@click.option(
    "--profile", type=click.Choice(list(PROFILES)), help="How much to run.  [default: demo]"
)
@click.option(
    "--data",
    metavar="PATH",
    help="STL-10's directory or its parent, an image directory, or a CSV file.",
)
@click.option("--include", metavar="GLOB", help="Read only the image files that match.")
@click.option(
    "--out",
    type=_DIRECTORY,
    default="_build",
    show_default=True,
    help="Where html/, notebooks/ and results/ go.",
)
@click.option(
    "-p", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter."
)
@click.option("--jobs", metavar="N", help="Threads.  [default: every core]")
@click.option("--scheduler", metavar="ADDRESS", help="Send the folds to this Dask scheduler.")
def reproduce(out: Path, parameters: tuple[tuple[str, str], ...], **options: str | None) -> None:
    """Test the paper's claims: execute the notebooks and build the book."""
    output = OutputDirectory(out)
    settings = _parse_settings(options, parameters, output)
    with freeze_allocations():
        from fvrepro.publish.reproduction import reproduce_study

    with _convert_errors(), handle_sigterm():
        summary = reproduce_study(settings, output, _print_message)
    front_page = escape_control_characters(output.root / "html" / "index.html")
    click.echo(f"\n{summary}\n\nOpen {front_page}")


@main.command()
@click.option(
    "--data", type=_DIRECTORY, default="data", show_default=True, help="Where stl10_binary/ goes."
)
def fetch(data: Path) -> None:
    """Download STL-10 (2.6 GB), and keep its labelled files (360 MB)."""
    from fvrepro.datasets import stl10

    with _convert_errors(), handle_sigterm():
        click.echo(f"STL-10 is in {stl10.fetch_stl10(data.expanduser())}")


@main.command()
@click.argument("chapters", nargs=-1, metavar="[CHAPTER]...")
@click.option("--data", required=True, metavar="PATH", help="STL-10's directory or its parent.")
@click.option("--cache", default="_build/record", show_default=True, help="Stores finished folds.")
def record(chapters: tuple[str, ...], data: str, cache: str) -> None:
    """For maintainers: run chapters, such as 06_sampling, or all, into book/results."""
    from fvrepro.publish.reproduction import find_experiments, record_experiments

    experiments = find_experiments()
    for name in chapters:
        if name not in experiments:
            raise click.UsageError(f"{name} records nothing; choose from {', '.join(experiments)}")
    notebooks = [experiments[name] for name in chapters or experiments]
    with _convert_errors(), handle_sigterm():
        record_experiments(notebooks, Path(data), Path(cache), _print_message)
