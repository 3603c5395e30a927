"""Keep the garbage collector from traversing the objects that imports create."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_allocations() -> Iterator[None]:
    """Disable garbage collection in the block, then exclude all objects from later collections.

    Importing SciPy, scikit-learn and Numba creates many objects that live until exit.
    Use this only at start-up: a reference cycle that exists when the block ends is never freed.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
