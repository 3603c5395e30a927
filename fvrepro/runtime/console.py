"""A command's arguments, output streams and signals, alike on Windows and POSIX."""

import glob
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

# The options whose values are patterns for fvrepro to match, and how many values each takes.
_PATTERN_OPTIONS = {"--include": 1, "--pattern": 1, "-p": 2}


def _expand_arguments(arguments: Sequence[str]) -> list[str]:
    """Expand "~" and wildcards as a POSIX shell would, except in values of `_PATTERN_OPTIONS`."""
    expanded, n_literal = [], 0
    for argument in arguments:
        if n_literal or argument.startswith("-") or os.path.lexists(argument):
            expanded.append(argument)
        else:
            path = os.path.expanduser(argument)  # noqa: PTH111 (Path would normalise the text)
            expanded += sorted(glob.glob(path, recursive=True)) or [path]  # noqa: PTH207
        n_literal = n_literal - 1 if n_literal else _PATTERN_OPTIONS.get(argument, 0)
    return expanded


class PortableGroup(click.Group):
    """A command group with selective wildcard expansion, whose output cannot fail to encode.

    Windows shells expand no wildcards and remove quotes, so click expands even `--include "*"`.
    Redirected output on Windows uses a legacy code page, which cannot encode every path.
    """

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> Any:  # type: ignore[override]
        if args is None and os.name == "nt":
            args = _expand_arguments(sys.argv[1:])
        if isinstance(sys.stdout, io.TextIOWrapper):  # sys.stderr always has this handler
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(args, *rest, **options)


@contextmanager
def handle_sigterm() -> Iterator[None]:
    """Convert SIGTERM to SystemExit with status 143, so that `finally` blocks run."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
