"""Report the stages of a long run on standard error."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from fvrepro.runtime.escaping import escape_control_characters


@dataclass(frozen=True)
class Progress:
    enabled: bool

    def print_line(self, text: str) -> None:
        if self.enabled:
            tqdm.write(escape_control_characters(text), sys.stderr)

    @contextmanager
    def show_stage(self, description: str, total: int | None = None) -> Iterator[Any]:
        """Yield a bar of `total` steps. Its elapsed time advances during a long step too."""
        counts = "{n_fmt} of {total_fmt}, " if total else ""
        bar_format, finished = f"{{desc}}: {counts}{{elapsed}}", threading.Event()
        with tqdm(
            desc=description, total=total, bar_format=bar_format, disable=not self.enabled
        ) as bar:

            def refresh_bar() -> None:
                while not finished.wait(1):
                    bar.refresh()

            thread = threading.Thread(target=refresh_bar, daemon=True)
            thread.start()
            try:
                yield bar
            finally:
                finished.set()
                thread.join()
