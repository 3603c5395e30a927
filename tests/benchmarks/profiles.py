"""Time `fvrepro reproduce` from launch to finished book, with no cached fold."""

import subprocess
import sys
import tempfile

import click

from fvrepro.study.provenance import PeakMemory
from tests.benchmarks.harness import (
    data_option,
    measure_blas_gflops,
    record_option,
    report_tables,
    time_call,
)


@click.command()
@data_option
@record_option
@click.option("--out", help="Keep the books under this new directory.")
def main(data, record, out):
    rows = []
    for profile in ["demo"] if data == "demo" else ["demo", "quick", "paper"]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            options = ["--profile", profile, "--out", f"{out or temporary_directory}/{profile}"]
            options += [] if profile == "demo" else ["--data", data]
            blas_gflops = measure_blas_gflops()
            process = subprocess.Popen([sys.executable, "-m", "fvrepro", "reproduce", *options])
            with PeakMemory(process.pid) as memory:
                seconds, exit_code = time_call(process.wait)
        assert exit_code == 0
        rows.append(
            {
                "profile": profile,
                "seconds": seconds,
                "peak_bytes": memory.peak,
                "blas_gflops": blas_gflops,
            }
        )
    report_tables("bench_profiles", {"bench_profiles": rows}, record)


if __name__ == "__main__":
    main()
