"""Download a large file, resuming a partial one and retrying after transient errors."""

import hashlib
import ssl
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from time import sleep
from urllib.error import HTTPError, URLError

from tqdm import tqdm

from fvrepro.images.errors import DataError

_TIMEOUT_SECONDS = 60
_RETRY_DELAYS = 1, 2, 4, 8, 16  # seconds; the sequence restarts whenever the file grows
_MAX_RETRY_AFTER = 120  # seconds
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_NETWORK_ERRORS = URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _request_remainder(url: str, target: Path) -> None:
    """Append the bytes that `target` lacks, in one request."""
    start = _get_file_size(target)
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:  # the server ignored the Range header
            start = 0
        total = None if response.length is None else start + response.length
        progress = tqdm(desc="Downloading", initial=start, total=total, unit="B", unit_scale=True)
        with progress, target.open("ab" if start else "wb") as file:
            while block := response.read1(2**20):
                progress.update(file.write(block))
    if total is not None and _get_file_size(target) < total:
        raise ConnectionError("the connection closed early")


def _download_with_retries(url: str, target: Path) -> None:
    largest_size, delays = _get_file_size(target), iter(_RETRY_DELAYS)
    while True:
        try:
            return _request_remainder(url, target)
        except _NETWORK_ERRORS as error:
            is_permanent = isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
            retry_after = ""
            if isinstance(error, HTTPError):
                error.close()
                if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # already complete
                    return
                is_permanent = error.code not in _TRANSIENT_STATUSES
                retry_after = error.headers.get("Retry-After", "")
            if is_permanent:
                raise DataError(
                    f"{url} is not available: {error}. Retrying will not help. Get the archive "
                    f"from another source, extract it, and put its files in {target.parent}."
                ) from error
            if (size := _get_file_size(target)) > largest_size:
                largest_size, delays = size, iter(_RETRY_DELAYS)
            if (delay := next(delays, None)) is None:
                raise DataError(
                    f"The download of {url} stopped after {size / 1e6:,.0f} MB: {error}. "
                    "Check the connection, and run the command again to resume it."
                ) from error
            requested_delay = int(retry_after) if retry_after.isdecimal() else 0
            sleep(max(delay, min(requested_delay, _MAX_RETRY_AFTER)))


def has_md5(path: Path, expected_md5: str) -> bool:
    """Return whether `path` is a file with that hexadecimal digest."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return digest.hexdigest() == expected_md5


def download_file(url: str, expected_md5: str, target: Path) -> None:
    """Complete `target` from `url`. A partial file is kept, and a corrupt one is deleted."""
    attempt_count = 2 if _get_file_size(target) else 1  # an existing partial file may be corrupt
    for _ in range(attempt_count):
        _download_with_retries(url, target)
        if has_md5(target, expected_md5):
            return
        target.unlink()
    raise DataError(
        f"The file from {url} does not have the expected MD5, and was deleted. Try again."
    )
