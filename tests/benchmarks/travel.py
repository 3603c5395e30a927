"""Measure how the recipes generalise to other data sets, and to few training images."""

import click
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import fvrepro
from tests.benchmarks import images
from tests.benchmarks.harness import data_option, record_option, report_tables


@click.command()
@data_option
@record_option
def main(data, record):
    datasets = {
        "Fashion-MNIST": images.load_fashion_mnist(1000, 4000),
        "Textures": images.make_textures(),
        "20 a class": images.load_first_fold(data, 20, 2000),
    }
    pixels = FunctionTransformer(lambda x: x.reshape(len(x), -1) / 255)
    models = {"SVM on pixels": make_pipeline(pixels, SVC(C=10))}
    models |= {recipe: fvrepro.make_classifier(recipe) for recipe in ("paper", "fast", "best")}
    rows = [
        {"images": name, "recipe": recipe, "accuracy": 100 * results["correct"].mean()}
        for name, dataset in datasets.items()
        for recipe, results in fvrepro.evaluate(models, dataset).groupby("model", sort=False)
    ]
    report_tables("travel", {"travel": rows}, record)


if __name__ == "__main__":
    main()
