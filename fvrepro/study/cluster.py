"""Run jobs on a Dask cluster, and translate its failures into actionable messages."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any


def _identity(value: Any) -> Any:
    return value


def run_on_cluster(
    address: str,
    function: Callable[[Any, Any], Any],
    jobs: Sequence[Any],
    shared_argument: Any,
    log: Callable[[str], None],
) -> Iterator[tuple[Any, Any]]:
    """Yield each job with `function(job, shared_argument)`, in order of completion."""
    try:
        import distributed
    except ImportError:
        raise RuntimeError('A scheduler needs Dask: pip install ".[dask]"') from None
    dask: Any = distributed
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)  # it logs tracebacks
    try:
        with dask.Client(address, set_as_default=True) as client:
            with warnings.catch_warnings():
                # Unlike scattered data, a task's argument survives the loss of every worker.
                warnings.filterwarnings("ignore", "Sending large graph")
                shared_future = client.submit(_identity, shared_argument, pure=False)
            pending = {client.submit(function, job, shared_future, pure=False): job for job in jobs}
            had_workers = True
            while pending:
                with suppress(TimeoutError):
                    dask.wait(list(pending), timeout=2, return_when="FIRST_COMPLETED")
                for future in [future for future in pending if future.done()]:
                    if future.status == "error" and isinstance(future.exception(), OSError):
                        raise RuntimeError(f"A fold failed on its worker: {future.exception()}")
                    yield pending.pop(future), future.result()
                has_workers = bool(client.nthreads())
                if had_workers and not has_workers:
                    log(f"Waiting for a worker. Start one with: dask worker {address}")
                had_workers = has_workers
    except dask.KilledWorker:
        raise RuntimeError(
            "Several Dask workers died on one fold, most likely out of memory. "
            "Give them more memory, or lower n_components."
        ) from None
    except (OSError, CancelledError, dask.client.ClosedClientError) as error:
        raise RuntimeError(
            f"The Dask scheduler at {address} does not answer. Start it and run again; "
            "finished folds are kept."
        ) from error
