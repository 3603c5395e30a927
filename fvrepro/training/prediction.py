"""Label a stream of files, as CSV in which every path and class name stays text."""

import csv
import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from PIL import Image

from fvrepro._typing import ImageArray
from fvrepro.datasets.scanner import Scanner
from fvrepro.datasets.walking import EVIDENCE_SUFFIX
from fvrepro.images.errors import DataError
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.overlay import render_evidence
from fvrepro.runtime.escaping import escape_csv_path, escape_csv_text
from fvrepro.runtime.files import write_atomically

COLUMNS = ("path", "predicted", "confidence", "unfamiliar")
_MAX_BATCH_SIZE, _MAX_BATCH_PIXELS = 128, 2**24


def iter_input_files(
    paths: Iterable[str], include: Sequence[str], on_empty: Callable[[str], None]
) -> Iterator[Path]:
    """Yield the image files that match `include`, in and under `paths`."""
    for path in (Path(text).expanduser() for text in paths):
        is_directory = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises if access is denied)
        files = Scanner(path if is_directory else path.parent, include).iter_images(path)
        if first := next(files, None):
            yield from chain([first], files)
        elif is_directory:
            on_empty(f"{path} holds no images" + " that match --include" * bool(include) + ".")


def _make_evidence_filename(path: Path) -> str:
    """Name a map after its image. The hash separates images of one name, from any run."""
    absolute = path.parent.resolve() / path.name
    stem = re.sub(r"[^\w.]+", "-", f"{absolute.parent.name[:20]}-{absolute.stem[:35]}").lstrip("-.")
    return f"{stem}.{hashlib.sha256(bytes(absolute)).hexdigest()[:12]}{EVIDENCE_SUFFIX}"


def _save_evidence(model: ImageClassifier, image: ImageArray, class_index: int, path: Path) -> None:
    pixels = render_evidence(image, model.explain(image[None])[0, class_index])
    with write_atomically(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG", compress_level=1)


def write_predictions(
    model: ImageClassifier,
    paths: Iterable[Path],
    stream: TextIO,
    *,
    on_unreadable: Callable[[DataError], None],
    evidence_directory: Path | None = None,
) -> tuple[int, int]:
    """Write a row for each readable file, a batch at a time.

    Returns the numbers of rows and of unfamiliar images. A model without probabilities or without
    a novelty detector leaves `confidence` or `unfamiliar` empty.
    """
    names = [escape_csv_text(name) for name in model.classes_.tolist()]
    class_indices = {label: index for index, label in enumerate(model.classes_.tolist())}
    class_columns = ["'" * (name in COLUMNS) + name for name in names]
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([*COLUMNS, *(class_columns if model.head.has_probabilities else ())])
    n_pixels = math.prod(model.preparation_.size or (1,))
    batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_PIXELS // n_pixels))
    remaining, row_count, unfamiliar_count = iter(paths), 0, 0
    while batch := list(islice(remaining, batch_size)):
        readable = []
        results = model.preparation_.apply_each(batch, model.encoder_.n_jobs)
        for path, result in zip(batch, results, strict=True):
            if isinstance(result, DataError):
                on_unreadable(result)
            else:
                readable.append((path, result))
        if not readable:
            continue
        labels, probabilities, unfamiliar = model.predict_all(np.stack([x for _, x in readable]))
        for row, (path, image) in enumerate(readable):
            index = class_indices[labels[row]]
            cells = [] if probabilities is None else [f"{p:.6g}" for p in probabilities[row]]
            confidence = cells[index] if cells else ""
            flag = "" if unfamiliar is None else bool(unfamiliar[row])
            writer.writerow([escape_csv_path(path), names[index], confidence, flag, *cells])
            unfamiliar_count += bool(flag)
            if evidence_directory:
                _save_evidence(
                    model, image, index, evidence_directory / _make_evidence_filename(path)
                )
        stream.flush()
        row_count += len(readable)
    return row_count, unfamiliar_count
