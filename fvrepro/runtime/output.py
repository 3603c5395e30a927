"""A command's output directory: locked, updated all or nothing, and safe for the user's files."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fvrepro.runtime.files import replace_path_in_errors, write_atomically

Manifest = dict[str, list[str]]  # relative POSIX path to the digests of the contents that we wrote


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _move_file(source: Path, target: Path, rollback: ExitStack, backup: Path | None = None) -> None:
    """Rename `source` to `target`, and register the inverse. `backup` is a copy of `target`."""

    def undo_move() -> None:
        if os.path.lexists(source):  # the rename failed
            return
        if backup:
            backup.replace(target)
        else:
            target.replace(source)

    rollback.callback(undo_move)  # first, since a signal may arrive just after the rename
    source.replace(target)


@contextmanager
def _explain_os_errors(failure: str, permission_advice: str) -> Iterator[None]:
    """Re-raise an OSError with the same type and errno, as "`failure`: its cause"."""
    try:
        yield
    except OSError as error:
        advice = f". {permission_advice}" if isinstance(error, PermissionError) else ""
        explained = type(error)(f"{failure}: {error.strerror or error}{advice}")
        explained.errno = error.errno
        raise explained from error


class OutputDirectory:
    """A directory whose files are written to `staging`, and then published by renaming.

    A manifest lists each published file with its digest. No other file is modified.

    Parameters
    ----------
    path : str or Path
        The directory as the user wrote it, which every message uses. `root` is its absolute path.
    owned_names : sequence of str
        The top-level entries that this command writes. Two commands can share a directory.
    """

    def __init__(
        self, path: str | Path, owned_names: Sequence[str] = ("html", "notebooks", "results")
    ) -> None:
        self.path = Path(path)
        self.root = Path(os.path.realpath(self.path.expanduser()))
        self._owned_names = owned_names
        self._state_directory = self.root / ".fvrepro"
        self._manifest_path = self._state_directory / "manifest.json"
        self.cache = self._state_directory / "cache"
        self.staging = self._state_directory / "staging"

    @contextmanager
    def claim(self, report: Callable[[str], None]) -> Iterator[None]:
        """Check that the directory is writable, lock it, and create an empty `staging`.

        Waits for any other run that holds the lock. Exceptions name `path` instead of `staging`.
        """
        with ExitStack() as cleanup:
            with _explain_os_errors(f"Cannot write to {self.path}", "Choose another --out."):
                self._create_writable_directories()
                lock = FileLock(self._state_directory / "lock")
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    report(f"Waiting for another run that is writing to {self.path}")
                    lock.acquire()
                cleanup.callback(lock.release)
                cleanup.callback(shutil.rmtree, self.staging, ignore_errors=True)
                shutil.rmtree(self.staging, ignore_errors=True)
                self.staging.mkdir()
            with replace_path_in_errors(self.staging, self.path):
                yield

    def check_no_conflicts(self, names: Iterable[str]) -> None:
        """Raise FileExistsError if writing `names` would replace a file that we did not publish."""
        manifest = self._read_manifest()
        for name in names:
            conflict = self._find_conflict(name, manifest or {})
            if conflict and manifest is None:
                raise FileExistsError(
                    f"{self.path / self._manifest_path.relative_to(self.root)} is corrupt, so "
                    "fvrepro cannot identify its own files. Move "
                    f"{', '.join(self._owned_names)} out of {self.path}, or choose another --out."
                )
            if conflict:
                raise FileExistsError(
                    f"{self.path / conflict} already exists, and fvrepro did not write it. "
                    "Move it, or choose another --out."
                )

    def publish(self, report: Callable[[str], None]) -> None:
        """Replace the previous run's files with the staged files. On any error, restore them."""
        staged = {
            path.relative_to(self.staging).as_posix(): [_compute_digest(path)]
            for name in self._owned_names
            for path in (self.staging / name, *(self.staging / name).rglob("*"))
            if path.is_file()
        }
        self.check_no_conflicts(staged)
        manifest = self._read_manifest() or {}
        previous = {name: digests for name, digests in manifest.items() if self._is_owned(name)}
        unowned = {name: digests for name, digests in manifest.items() if name not in previous}
        # If the process is killed while renaming, both versions of each file are still ours.
        both = {name: previous.get(name, []) + staged.get(name, []) for name in previous | staged}
        self._write_manifest(unowned | both)
        edited_copies = []
        with ExitStack() as rollback:
            for name in both:
                with _explain_os_errors(
                    f"Cannot replace {self.path / name}, so {self.path} is unchanged",
                    "Close any program that has the file open, and run the command again.",
                ):
                    if copy_path := self._preserve_edits(name, previous.get(name, []), rollback):
                        edited_copies.append(self.path / copy_path.relative_to(self.root))
                    self._publish_file(name, name in staged, rollback)
            self._write_manifest(unowned | staged)
            rollback.pop_all()
        for copy_path in edited_copies:
            report(f"Kept your edited copy as {copy_path}")

    def _create_writable_directories(self) -> None:
        for path in (self.path, *self.path.parents):
            if path.expanduser().exists() and not path.expanduser().is_dir():
                raise NotADirectoryError(f"{path} is a file, not a directory")
        self._state_directory.mkdir(parents=True, exist_ok=True)
        # os.access does not detect every cause, such as a Windows ACL or a network share's policy.
        for directory in (self.root, *(self.root / name for name in self._owned_names)):
            if directory.is_dir():
                probe = directory / f".fvrepro-{secrets.token_hex(8)}"
                probe.touch()
                probe.unlink()

    def _read_manifest(self) -> Manifest | None:
        """Return the manifest, which is empty before the first run, or None if it is corrupt."""
        try:
            manifest = json.loads(self._manifest_path.read_bytes())
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError):
            return None
        is_valid = isinstance(manifest, dict) and all(
            isinstance(digests, list) for digests in manifest.values()
        )
        return manifest if is_valid else None

    def _write_manifest(self, manifest: Manifest) -> None:
        with (
            _explain_os_errors(f"Cannot write to {self.path}", "Choose another --out."),
            write_atomically(self._manifest_path) as temporary_path,
        ):
            temporary_path.write_text(json.dumps(manifest))

    def _is_owned(self, name: str) -> bool:
        """Return whether `name` is within `owned_names` after resolving ".." and symlinks."""
        top_level_name, *descendants = name.split("/")
        if top_level_name not in self._owned_names or "\0" in name:
            return False
        parent = (self.root / name).parent.resolve()
        return not descendants or parent.is_relative_to((self.root / top_level_name).resolve())

    def _find_conflict(self, name: str, manifest: Manifest) -> Path | None:
        """Return `name` if it exists and is not ours, or else a parent that is not a directory."""
        path = self.root / name
        is_published = name in manifest and path.is_file() and self._is_owned(name)
        if os.path.lexists(path) and not is_published:
            return Path(name)
        for parent in Path(name).parents:
            if os.path.lexists(self.root / parent) and not (self.root / parent).is_dir():
                return parent
        return None

    def _preserve_edits(self, name: str, digests: list[str], rollback: ExitStack) -> Path | None:
        """Rename a published file whose digest is not in `digests`, and return its new path."""
        path = self.root / name
        if not path.is_file() or (digest := _compute_digest(path)) in digests:
            return None
        copy_path = path.with_stem(f"{path.stem}.edited-{digest[:8]}")
        while os.path.lexists(copy_path):
            copy_path = copy_path.with_stem(f"{copy_path.stem}-again")
        _move_file(path, copy_path, rollback)
        return copy_path

    def _publish_file(self, name: str, is_staged: bool, rollback: ExitStack) -> None:
        """Replace the file `name` with its staged version, or remove it if there is none."""
        path, backup = self.root / name, self.staging / f".backup-{secrets.token_hex(8)}"
        if not is_staged:
            if path.is_file():
                _move_file(path, backup, rollback)
        elif path.is_file():
            shutil.copy2(path, backup, follow_symlinks=False)  # so that `path` always exists
            _move_file(self.staging / name, path, rollback, backup)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            _move_file(self.staging / name, path, rollback)
