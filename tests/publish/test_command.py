"""`fvrepro reproduce` and `record`, from their options to the pages."""

import html
import json

import nbformat
import pandas as pd
import pytest
from click.testing import CliRunner

from fvrepro.cli import main
from fvrepro.publish import reproduction


def run_reproduce(*arguments):
    return CliRunner().invoke(main, ["reproduce", *map(str, arguments)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-p n_component 8", "did you mean 'n_components'"),
        ("-p n_components many", "must be an integer"),
        ("-p n_components 2.5", "must be an integer"),
        ("-p n_folds 11", "from 1 to 10"),
        ("-p C nan", "C must be a number"),
        ("-p saliency gaze", "'sdsp', 'spectral'"),
        ("--jobs 0", "non-zero"),
        ("--jobs 1 -p jobs 2", "given twice"),
        ("-p tables elsewhere", "results/ in --out"),
        ("--profile quick", "needs --data"),
        ("--data photos", "--profile quick"),
        ("--profile quick --data absent", "fvrepro fetch"),
        ("--profile paper --data demo -p n_components 65536", "Lower n_components"),
    ],
)
def test_invalid_options_stop_before_any_work(tmp_path, arguments, message):
    result = run_reproduce("--out", tmp_path / "out", *arguments.split())
    assert result.exit_code != 0 and message in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("chapter", "message"), [("13_own_images", "05b_one_page"), ("05b_one_page", "is of STL-10")]
)
def test_only_experiments_on_stl10_are_recorded(tmp_path, chapter, message):
    result = CliRunner().invoke(main, ["record", chapter, "--data", str(tmp_path)])
    assert result.exit_code != 0 and message in result.output


def test_a_csv_file_builds_a_book_that_a_failed_run_leaves_unchanged(
    write_image_directory, tmp_path, monkeypatch
):
    names = ["<b>bold", "=1+1", "café | $5 or $6", "*猫*_{x}"]
    root, out = (
        write_image_directory(dict(zip(names, (12, 9, 6, 4), strict=True)), "my $images"),
        tmp_path / "out",
    )
    kernel_directory = tmp_path / "jupyter" / "kernels" / "python3"
    kernel_directory.mkdir(parents=True)
    (kernel_directory / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    table = root / "labels.csv"
    rows = [(path.relative_to(root), path.parent.name) for path in sorted(root.glob("*/*.png"))]
    pd.DataFrame(rows, columns=["path", "label"]).to_csv(table, index=False)
    options = "--profile", "quick", "--data", table, "--out", out, "-p", "n_components", 4

    result = run_reproduce(*options)
    assert result.exit_code == 0, result.output
    assert "your images" in result.stdout and str(out / "html" / "index.html") in result.stdout
    page = (out / "html" / "notebooks" / "01_data.html").read_text("utf-8")
    assert all(f"<p>{html.escape(name)}</p>" in page for name in names)
    assert not any(str(tmp_path) in path.read_text("utf-8") for path in out.glob("html/**/*.html"))
    levels = pd.read_csv(out / "results" / "levels.csv")
    assert list(levels) == ["levels", "ratio", "fold", "accuracy"] and len(levels) == 6

    def read_published_files():
        return {p: p.read_bytes() for p in out.glob("[hnr]*/**/*") if p.is_file()}

    before, broken = read_published_files(), tmp_path / "broken.ipynb"
    notebook = nbformat.read(reproduction.NOTEBOOKS[0], 4)
    notebook.cells.append(nbformat.v4.new_code_cell("1 / 0"))
    nbformat.write(notebook, broken)
    monkeypatch.setattr(reproduction, "NOTEBOOKS", [broken])
    result = run_reproduce(*options, "-p", "seed", 1)
    assert result.exit_code == 1 and "Traceback" not in result.output
    assert "broken.ipynb failed" in result.output and "ZeroDivisionError" in result.output
    assert read_published_files() == before
