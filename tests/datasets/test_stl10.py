"""The official format, on small generated files, and the download, from a server on loopback."""

import errno
import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from filelock import FileLock

from fvrepro import DataError, load_dataset
from fvrepro.cli import main
from fvrepro.datasets import download, stl10


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def files(monkeypatch):
    train = bytearray(300 * 3 * 96 * 96)
    train[299 * 3 * 96 * 96 + 2 * 96 * 96 + 70 * 96 + 5] = 200  # blue, column 70, row 5
    contents = {
        "train_X.bin": bytes(train),
        "train_y.bin": bytes([1] * 299 + [10]),
        "test_X.bin": bytes(2 * 3 * 96 * 96),
        "test_y.bin": bytes([3, 4]),
        "fold_indices.txt": b"0 299 \n256 7 \n",
        "class_names.txt": "\n".join("jihgfedcba").encode() + b"\n",
    }
    monkeypatch.setattr(
        stl10, "FILE_MD5", {name: compute_md5(content) for name, content in contents.items()}
    )
    monkeypatch.setattr(stl10, "URL", "no download in this test")
    return contents


@pytest.fixture
def directory(files, tmp_path):
    (tmp_path / "stl10_binary").mkdir()
    for name, content in files.items():
        (tmp_path / "stl10_binary" / name).write_bytes(content)
    return tmp_path / "stl10_binary"


class ArchiveHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        endpoint = self.server.endpoint
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        endpoint.requested_offsets.append(offset)
        if endpoint.error_statuses:
            self.send_response(endpoint.error_statuses.pop(0))
            self.send_header("Retry-After", endpoint.retry_after)
            self.end_headers()
            return
        start = offset if endpoint.supports_ranges else 0
        body = endpoint.content[start:]
        self.send_response(416 if not body else 206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: endpoint.truncations.pop(0) if endpoint.truncations else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def delays(monkeypatch):
    """The seconds of each wait between retries, which is skipped."""
    seconds = []
    monkeypatch.setattr(download, "sleep", seconds.append)
    return seconds


@pytest.fixture
def endpoint(files, delays, monkeypatch):
    """Serve the archive. Each number in `truncations` ends one response after that many bytes."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in ({"unlabeled_X.bin": b"large"} | files).items():
            member = tarfile.TarInfo(f"stl10_binary/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    with HTTPServer(("127.0.0.1", 0), ArchiveHandler) as server:
        server.endpoint = SimpleNamespace(
            content=archive.getvalue(),
            supports_ranges=True,
            truncations=[],
            requested_offsets=[],
            error_statuses=[],
            retry_after="",
        )
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(stl10, "URL", f"http://127.0.0.1:{server.server_port}/stl10.tar.gz")
        monkeypatch.setattr(stl10, "ARCHIVE_MD5", compute_md5(archive.getvalue()))
        yield server.endpoint
        server.shutdown()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_reads_planes_columns_labels_and_folds(directory):
    for path in directory, directory.parent:
        data = load_dataset(path)
        assert [list(axis) for axis in data.train_images.nonzero()] == [[299], [5], [70], [2]]
        assert (data.train_labels[299], *data.test_labels) == (9, 2, 3)
        assert [fold.tolist() for fold in data.folds] == [[0, 299], [256, 7]]
        assert data.class_names[:2] == ["j", "i"]


CORRUPTIONS = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(b"\x09" + path.read_bytes()[1:]),
}


@pytest.mark.parametrize("name", ["test_X.bin", "fold_indices.txt"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_file_is_named_with_the_remedy(directory, name, corruption):
    CORRUPTIONS[corruption](directory / name)
    with pytest.raises(DataError, match=f"{name} is .*{corruption}.*fvrepro fetch"):
        load_dataset(directory)


def test_fetch_keeps_only_the_labelled_files(endpoint, files, tmp_path):
    result = CliRunner().invoke(main, ["fetch", "--data", str(tmp_path / "new")])
    assert result.exit_code == 0 and "100%" in result.output
    assert read_files(tmp_path / "new" / "stl10_binary") == files


def test_fetch_repairs_in_place_and_then_downloads_nothing(endpoint, directory, files):
    (directory / "unlabeled_X.bin").write_bytes(b"torchvision's")
    (directory / "test_y.bin").write_bytes(b"")
    stl10.fetch_stl10(directory)
    assert stl10.fetch_stl10(directory.parent) == directory and endpoint.requested_offsets == [0]
    assert (directory / "test_y.bin").read_bytes() == files["test_y.bin"]
    assert (directory / "unlabeled_X.bin").read_bytes() == b"torchvision's"


def test_a_corrupt_download_leaves_nothing(endpoint, tmp_path):
    endpoint.content = endpoint.content[:-9]
    result = CliRunner().invoke(main, ["fetch", "--data", str(tmp_path)])
    assert result.exit_code == 1 and "MD5" in result.output
    assert not any(read_files(tmp_path / "stl10_binary").values())


@pytest.mark.parametrize(
    ("supports_ranges", "expected_offsets"), [(True, [0, 100, 400]), (False, [0, 100, 300])]
)
def test_an_interrupted_download_is_resumed(
    endpoint, files, tmp_path, supports_ranges, expected_offsets
):
    endpoint.supports_ranges, endpoint.truncations = supports_ranges, [100, 300]
    assert (
        read_files(stl10.fetch_stl10(tmp_path)) == files
        and endpoint.requested_offsets == expected_offsets
    )


def test_the_next_run_resumes_after_the_retries_are_exhausted(endpoint, files, tmp_path):
    endpoint.truncations = [500] + [0] * 5
    with pytest.raises(DataError, match="stopped after .* again"):
        stl10.fetch_stl10(tmp_path)
    assert (
        read_files(stl10.fetch_stl10(tmp_path)) == files
        and endpoint.requested_offsets == [0] + [500] * 6
    )


@pytest.mark.parametrize("partial_file", ["whole", "corrupt start", "too long"])
def test_an_existing_partial_file_is_verified(endpoint, files, directory, partial_file):
    part = {"whole": endpoint.content, "corrupt start": b"wrong", "too long": endpoint.content * 2}[
        partial_file
    ]
    (directory / "stl10_binary.tar.gz.part").write_bytes(part)
    (directory / "test_y.bin").unlink()
    assert read_files(stl10.fetch_stl10(directory)) == files
    assert endpoint.requested_offsets == [len(part)] + [0] * (partial_file != "whole")


def test_two_downloads_do_not_share_a_file(endpoint, directory):
    (directory / "test_y.bin").unlink()
    with FileLock(directory / ".lock"), pytest.raises(DataError, match="Another download"):
        stl10.fetch_stl10(directory)


def test_the_delay_doubles_until_the_file_grows(endpoint, files, delays, tmp_path):
    endpoint.error_statuses, endpoint.truncations = [503, 500, 429], [100, 0]
    assert read_files(stl10.fetch_stl10(tmp_path)) == files
    assert delays == [1, 2, 4, 1, 2]


@pytest.mark.parametrize(("header", "expected_delay"), [("30", 30), ("86400", 120), ("soon", 1)])
def test_retry_after_is_respected_up_to_a_limit(endpoint, delays, tmp_path, header, expected_delay):
    endpoint.error_statuses, endpoint.retry_after = [429], header
    stl10.fetch_stl10(tmp_path)
    assert delays == [expected_delay]


@pytest.mark.parametrize("status", [403, 404, 410])
def test_a_permanent_error_is_not_retried_and_its_advice_works(endpoint, delays, tmp_path, status):
    endpoint.error_statuses = [status]
    with pytest.raises(DataError, match=f"{status}.*Retrying will not help") as error:
        stl10.fetch_stl10(tmp_path)
    assert endpoint.requested_offsets == [0] and not delays and "again" not in str(error.value)
    assert str(error.value).endswith(f"put its files in {tmp_path / 'stl10_binary'}.")
    with tarfile.open(fileobj=io.BytesIO(endpoint.content)) as archive:
        archive.extractall(tmp_path, filter="data")
    assert len(load_dataset(tmp_path).train_images) == 300


def test_a_full_disk_is_not_retried(endpoint, delays, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", raise_disk_full)
    result = CliRunner().invoke(main, ["fetch", "--data", str(tmp_path)])
    assert result.exit_code == 1 and "No space left on device. Free some space" in result.output
    assert not delays
