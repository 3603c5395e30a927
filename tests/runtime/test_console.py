"""Windows's argument expansion and redirected output, simulated on any platform."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from fvrepro import cli
from fvrepro.runtime import console


@pytest.fixture
def commands(monkeypatch):
    """Add the command `echo`, which prints its arguments, to fvrepro's entry point."""

    @click.command(context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1)
    def echo(arguments):
        click.echo("|".join(arguments))

    monkeypatch.setitem(cli.main.commands, "echo", echo)
    return cli.main


@pytest.mark.parametrize(
    ("platform", "arguments", "expected"),
    [
        ("nt", "model.fvr *.jpg", "model.fvr a1.jpg a[1].jpg b.jpg"),
        ("nt", "--include * b*", "--include * b.jpg"),
        ("nt", "--include=* --include ~*", "--include=* --include ~*"),
        ("nt", "--pattern .* -p include *.jpg b*", "--pattern .* -p include *.jpg b.jpg"),
        ("nt", "a[1].jpg *.png", "a[1].jpg *.png"),
        ("nt", "~", str(Path.home())),
        ("posix", "*.jpg", "*.jpg"),
    ],
)
def test_wildcards_expand_in_paths_but_not_in_patterns(
    commands, tmp_path, monkeypatch, capsys, platform, arguments, expected
):
    monkeypatch.chdir(tmp_path)
    for name in "a1.jpg", "a[1].jpg", "b.jpg":
        Path(name).touch()
    for module in console, click.core:
        monkeypatch.setattr(module, "os", SimpleNamespace(**vars(os) | {"name": platform}))
    monkeypatch.setattr(sys, "argv", ["fvrepro", "echo", *arguments.split()])
    commands(standalone_mode=False)
    assert capsys.readouterr().out.strip().replace("|", " ") == expected


@pytest.mark.parametrize(
    ("encoding", "expected"), [("cp1252", r"é/\u56fe\u7247"), ("utf-8", "é/图片")]
)
def test_redirected_output_escapes_what_it_cannot_encode(commands, encoding, expected):
    result = CliRunner(charset=encoding).invoke(commands, ["echo", "é/图片"])
    assert (result.exit_code, result.stdout) == (0, expected + "\n")
