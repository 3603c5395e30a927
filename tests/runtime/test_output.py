"""OutputDirectory preserves the user's files, and the previous output if a run fails."""

import errno
import hashlib
import json
import os
from pathlib import Path

import pytest

from fvrepro.runtime.files import write_atomically
from fvrepro.runtime.output import OutputDirectory


def publish_files(root, files, fail=False, **options):
    output = OutputDirectory(root, **options)
    with output.claim(print):
        for name, text in files.items():
            (output.staging / name).parent.mkdir(exist_ok=True)
            (output.staging / name).write_text(text)
        if fail:
            raise RuntimeError
        output.publish(print)


def read_files(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".fvrepro" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_text() for path in files}


def test_only_our_own_files_are_replaced_or_removed(tmp_path):
    publish_files(tmp_path, {"html/a": "1", "results/stale": "1"})
    (tmp_path / "results/mine").write_text("mine")
    publish_files(tmp_path, {"html/a": "2"})
    assert read_files(tmp_path) == {"html/a": "2", "results/mine": "mine"}


def test_an_edited_file_is_kept(tmp_path):
    publish_files(tmp_path, {"notebooks/a.ipynb": "1"})
    (tmp_path / "notebooks/a.ipynb").write_text("my notes")
    publish_files(tmp_path, {"notebooks/a.ipynb": "2"})
    assert sorted(read_files(tmp_path).values()) == ["2", "my notes"]
    assert read_files(tmp_path)["notebooks/a.ipynb"] == "2"


@pytest.mark.parametrize("name", ["html/a", "html"])
def test_conflicting_user_file_raises(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="did not write"):
        publish_files(tmp_path, {"html/a": "1", "results/b": "1"})
    assert read_files(tmp_path) == {name: "mine"}


def test_a_failed_run_changes_nothing(tmp_path):
    publish_files(tmp_path, {"html/a": "1"})
    with pytest.raises(RuntimeError):
        publish_files(tmp_path, {"html/a": "2", "results/b": "2"}, fail=True)
    assert read_files(tmp_path) == {"html/a": "1"}


@pytest.mark.parametrize(
    "content",
    [b"", b'{"html/a": ["0', b"\xff\x00", b"[]", b"null", b'{"html/a": 3}', b"[" * 10**5],
    ids=lambda content: repr(content[:15]),
)
def test_corrupt_manifest_is_named_and_no_file_is_lost(tmp_path, content):
    publish_files(tmp_path, {"html/a": "1"})
    (tmp_path / ".fvrepro/manifest.json").write_bytes(content)
    with pytest.raises(FileExistsError, match="manifest.json is corrupt.* Move html"):
        publish_files(tmp_path, {"html/a": "2"})
    assert read_files(tmp_path) == {"html/a": "1"}
    (tmp_path / "html").rename(tmp_path / "old")
    for text in "23":
        publish_files(tmp_path, {"html/a": text})
    assert read_files(tmp_path) == {"html/a": "3", "old/a": "1"}


@pytest.mark.parametrize("digest", [hashlib.sha256(b"mine").hexdigest()[:16], "0"])
@pytest.mark.parametrize(
    "entry", ["../mine", "html/../../mine", "{}/mine", "html/link/mine", "mine", "", "html/\0"]
)
def test_manifest_entries_outside_owned_names_are_ignored(tmp_path, entry, digest):
    root = tmp_path / "out"
    publish_files(root, {"html/a": "1"})
    for directory in tmp_path, root:
        (directory / "mine").write_text("mine")
    (root / "html/link").symlink_to(tmp_path)
    manifest = root / ".fvrepro/manifest.json"
    entries = json.loads(manifest.read_text()) | {entry.format(tmp_path): [digest]}
    manifest.write_text(json.dumps(entries))
    publish_files(root, {"html/a": "2"})
    (root / "html/link").unlink()
    assert read_files(tmp_path) == {"mine": "mine", "out/mine": "mine", "out/html/a": "2"}


def test_a_kept_copy_is_never_overwritten(tmp_path):
    publish_files(tmp_path, {"html/a": "1"})
    for new_text in "first", "second":
        (tmp_path / "html/a").write_text("notes")
        publish_files(tmp_path, {"html/a": "1"})
        (kept,) = (name for name, text in read_files(tmp_path).items() if text == "notes")
        (tmp_path / kept).write_text(new_text)
    assert sorted(read_files(tmp_path).values()) == ["1", "first", "second"]


def test_two_commands_share_a_directory(tmp_path):
    for text in "12":
        publish_files(tmp_path, {"html/a": text})
        publish_files(
            tmp_path, {"model.fvr": text, "scratch": text}, owned_names=("model.fvr", "report.html")
        )
    assert read_files(tmp_path) == {"html/a": "2", "model.fvr": "2"}


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("locked_name", ["html/first", "html/edited", "html/stale", "results/last"])
def test_locked_file_is_named_and_nothing_is_published(
    tmp_path, monkeypatch, capsys, locked_name, is_edited
):
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "out"
    old_names = "html/first", "html/edited", "html/stale", "results/last"
    publish_files("out", dict.fromkeys(old_names, "old"))
    for name in ["html/edited"] + [locked_name] * is_edited:
        (root / name).write_text("my notes")
    expected, replace = read_files(root), Path.replace
    new_files = dict.fromkeys(["html/added", "html/first", "html/edited", "results/last"], "new")

    def replace_unless_locked(source, target):
        """Windows can neither rename nor replace a file that Excel has open."""
        if root / locked_name in (source, target):
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(PermissionError) as error:
        patch.setattr(Path, "replace", replace_unless_locked)
        publish_files("out", new_files)
    assert str(error.value).startswith(f"Cannot replace {Path('out', locked_name)}, so out is")
    assert "Close any program" in str(error.value) and ".fvrepro" not in str(error.value)
    assert read_files(root) == expected and not capsys.readouterr().out

    publish_files("out", new_files)
    published = read_files(root)
    assert {name: text for name, text in published.items() if text != "my notes"} == new_files
    assert list(published.values()).count("my notes") == list(expected.values()).count("my notes")


@pytest.mark.parametrize("n_renames", range(1, 6))
def test_interrupt_after_any_rename_restores_every_file(tmp_path, monkeypatch, n_renames):
    publish_files(tmp_path, dict.fromkeys(["html/a", "html/b", "html/stale"], "old"))
    (tmp_path / "html/a").write_text("my notes")
    expected, replace, renamed = read_files(tmp_path), Path.replace, []

    def replace_then_interrupt(source, target):
        replace(source, target)
        if target.name != "manifest.json":
            renamed.append(target)
            if len(renamed) == n_renames:
                raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        publish_files(tmp_path, dict.fromkeys(["html/a", "html/b", "html/added"], "new"))
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("path", ["notes.txt", "notes.txt/a/b"])
def test_claim_rejects_a_file_or_a_path_under_one(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    with pytest.raises(NotADirectoryError) as error, OutputDirectory(path).claim(print):
        pytest.fail("claim succeeded")
    assert str(error.value) == f"Cannot write to {Path(path)}: notes.txt is a file, not a directory"


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS, errno.ENOSPC])
@pytest.mark.parametrize("unwritable", ["out", "out/html"])
def test_claim_rejects_an_unwritable_directory(tmp_path, monkeypatch, unwritable, code):
    monkeypatch.chdir(tmp_path)
    publish_files("out", {"html/a": "1"})
    open_file = os.open

    def open_unless_unwritable(path, flags, *arguments, **options):  # chmod does not bind root
        if flags & os.O_CREAT and Path(path).parent == tmp_path / unwritable:
            raise OSError(code, os.strerror(code), str(path))
        return open_file(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", open_unless_unwritable)
    with pytest.raises(OSError) as error, OutputDirectory("out").claim(print):
        pytest.fail("claim succeeded")
    assert str(error.value).startswith(f"Cannot write to out: {os.strerror(code)}")
    assert error.value.errno == code and ".fvrepro" not in str(error.value)


def test_errors_name_the_user_path_instead_of_temporary_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = OutputDirectory("out")
    with (
        pytest.raises(FileNotFoundError) as error,
        output.claim(print),
        write_atomically(output.staging / "missing" / "model.fvr") as temporary_path,
    ):
        temporary_path.write_text("model")
    assert str(error.value).endswith(repr(str(Path("out/missing/model.fvr"))))
    with pytest.raises(RuntimeError, match="^out is invalid$"), output.claim(print):
        raise RuntimeError(f"{output.staging} is invalid")
