"""The benchmarks' shared command-line options, timers and output."""

import time

import click
import numpy as np
import pandas as pd

from fvrepro.study.provenance import describe_environment, require_committed_code
from fvrepro.study.record import RECORD_DIRECTORY, write_tables

data_option = click.option(
    "--data", default="demo", help="STL-10's directory; the demo set by default."
)
record_option = click.option("--record", is_flag=True, help="Write the tables to book/results.")


def time_call(function):
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_min_seconds(function, budget=1.0):
    """Return the minimum time of the calls that fit in `budget` seconds. A slow call runs once."""
    time.sleep(0.15)  # BLAS threads keep spinning after the previous measurement.
    times = [time_call(function)[0]]
    while sum(times) < budget or (len(times) < 3 and sum(times) < 3 * budget):
        times.append(time_call(function)[0])
    return min(times)


def measure_blas_gflops():
    """Measure the float32 matrix-multiply rate under the current thread limit."""
    matrix = np.ones((3000, 3000), np.float32)
    return 2 * 3000**3 / measure_min_seconds(lambda: matrix @ matrix) / 1e9


def report_tables(name, tables, record, **details):
    """Print `tables`, a mapping from title to rows, and add them to the record if `record`."""
    tables = {title: pd.DataFrame(rows) for title, rows in tables.items()}
    for title, table in tables.items():
        click.echo(f"\n{title}\n{table.to_string(index=False)}")
    if record:
        require_committed_code()
        write_tables(RECORD_DIRECTORY, name, tables, describe_environment() | details)
