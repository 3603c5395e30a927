"""Measure the recipes' accuracy, fit time and peak memory on full training sets."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click

import fvrepro
from fvrepro.study.provenance import PeakMemory
from tests.benchmarks import images
from tests.benchmarks.harness import data_option, record_option, report_tables, time_call


def measure_fit(recipe, load_data, argument):
    data = load_data(argument)
    x, y = data.train_images, data.train_labels
    fvrepro.make_classifier(recipe).fit(x[:20], y[:20])  # loads the kernels
    with PeakMemory() as memory:
        seconds, model = time_call(lambda: fvrepro.make_classifier(recipe).fit(x, y))
    return {
        "data": "Fashion-MNIST" if load_data is images.load_fashion_mnist else data.kind,
        "recipe": recipe,
        "images": len(y),
        "accuracy": 100 * model.score(data.test_images, data.test_labels),
        "seconds": seconds,
        "peak_bytes": memory.peak,
    }


@click.command()
@data_option
@record_option
def main(data, record):
    cases = [(recipe, images.load_full_training_set, data) for recipe in ("fast", "best")]
    cases += [("fast", images.load_fashion_mnist, n) for n in (15_000, 60_000)]
    # Each case runs in a new process, so that its peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = []
        for case in cases:
            rows.append(pool.submit(measure_fit, *case).result())
            click.echo(rows[-1], err=True)  # a case takes minutes
    report_tables("bench_scale", {"bench_scale": rows}, record)


if __name__ == "__main__":
    main()
