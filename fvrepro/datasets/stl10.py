"""STL-10 (Coates, Lee and Ng, 2011), in its official binary format."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from fvrepro._typing import ImageArray, IndexArray
from fvrepro.datasets.dataset import Dataset
from fvrepro.datasets.download import download_file, has_md5
from fvrepro.images.errors import DataError

URL = "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz"
ARCHIVE_MD5 = "91f7769df0f17e558f3565bffb0c7dfb"
DIRECTORY_NAME = "stl10_binary"
FILE_MD5 = {
    "class_names.txt": "6de44d022411c4d5cda4673b7f147c3f",
    "fold_indices.txt": "4bbf8cd098ab9f87fe03fbcb37c06b28",
    "train_y.bin": "5a34089d4802c674881badbb80307741",
    "test_y.bin": "36f9794fa4beb8a2c72628de14fa638e",
    "train_X.bin": "918c2871b30a85fa023e0c44e0bee87f",
    "test_X.bin": "7f263ba9f9e0b06b93213547f721ac82",
}


def find_stl10_directory(path: Path) -> Path | None:
    """Return the directory of the official files, if it is `path` or a child of `path`."""
    if (path / DIRECTORY_NAME).is_dir():
        return path / DIRECTORY_NAME
    has_files = any((path / name).exists() for name in FILE_MD5 if name.endswith(".bin"))
    return path if has_files or path.name == DIRECTORY_NAME else None


def _list_invalid_files(directory: Path) -> list[str]:
    """Return the names of the labelled files that are missing or fail their MD5 check."""
    return [name for name, md5 in FILE_MD5.items() if not has_md5(directory / name, md5)]


def _check_files(directory: Path) -> None:
    if names := _list_invalid_files(directory):
        path = directory / names[0]
        cause = "truncated or altered: its MD5 is not STL-10's" if path.is_file() else "missing"
        raise DataError(f'{path} is {cause}. Restore it with: fvrepro fetch --data "{directory}"')


def _read_images(path: Path) -> ImageArray:
    """Return (n_images, 96, 96, 3). The file stores each channel in column-major order."""
    planes = np.fromfile(path, np.uint8).reshape(-1, 3, 96, 96)
    images = np.empty((len(planes), 96, 96, 3), np.uint8)
    for channel in range(3):
        images[..., channel] = planes[:, channel].transpose(0, 2, 1)
    return images


def _read_labels(path: Path) -> IndexArray:
    """Return labels from 0; the file counts from 1."""
    return np.fromfile(path, np.uint8).astype(np.intp) - 1


def read_stl10(directory: Path) -> Dataset:
    """Read the six labelled files, after checking each against its published MD5."""
    _check_files(directory)
    fold_lines = (directory / "fold_indices.txt").read_text("ascii").splitlines()
    return Dataset(
        train_images=_read_images(directory / "train_X.bin"),
        train_labels=_read_labels(directory / "train_y.bin"),
        test_images=_read_images(directory / "test_X.bin"),
        test_labels=_read_labels(directory / "test_y.bin"),
        folds=[np.array(line.split(), np.intp) for line in fold_lines],
        class_names=(directory / "class_names.txt").read_text("ascii").split(),
        kind="stl10",
        preparation="The images, the split and the folds are the official ones.",
    )


def _extract_files(archive: Path, directory: Path, names: list[str]) -> None:
    temporary_path = directory / ".extracting"
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            name = member.name.removeprefix(f"{DIRECTORY_NAME}/")
            if name in names and (source := members.extractfile(member)):
                with temporary_path.open("wb") as target:
                    shutil.copyfileobj(source, target)
                temporary_path.replace(directory / name)


def fetch_stl10(path: Path) -> Path:
    """Download the archive unless every labelled file is intact, and keep only those files."""
    directory = find_stl10_directory(path) or path / DIRECTORY_NAME
    if not (invalid_names := _list_invalid_files(directory)):
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    archive, lock_path = directory / f"{DIRECTORY_NAME}.tar.gz.part", directory / ".lock"
    try:
        with FileLock(lock_path, blocking=False):
            download_file(URL, ARCHIVE_MD5, archive)
            _extract_files(archive, directory, invalid_names)
            archive.unlink()
    except Timeout:
        message = f"Another download is writing to {directory}. Wait for it to end."
        raise DataError(message) from None
    lock_path.unlink(missing_ok=True)
    _check_files(directory)
    return directory
