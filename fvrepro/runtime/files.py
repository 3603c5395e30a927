"""Write a file atomically, and keep temporary paths out of error messages."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replace_path_in_errors(temporary_path: Path, user_path: str | Path) -> Iterator[None]:
    """Replace `temporary_path` with `user_path` in the message of any exception in the block."""

    def replace_path(value: Any) -> Any:
        if isinstance(value, str | Path) and str(temporary_path) in str(value):
            return str(value).replace(str(temporary_path), str(user_path))
        return value

    try:
        yield
    except Exception as error:
        error.args = tuple(map(replace_path, error.args))
        if isinstance(error, OSError) and error.filename is not None:
            error.filename = replace_path(error.filename)
            if error.filename2 == error.filename:
                del error.filename2
            elif error.filename2 is not None:
                error.filename2 = replace_path(error.filename2)
        raise


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` if the block raises no exception."""
    temporary_path = target.with_name(f".fvrepro-{secrets.token_hex(8)}")
    with replace_path_in_errors(temporary_path, target):
        try:
            yield temporary_path
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
