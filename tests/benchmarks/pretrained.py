"""Compare our recipes with DINOv2-small, which is downloaded, and a ridge classifier."""

from importlib import metadata

import click
import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer
from transformers import AutoModel

import fvrepro
from tests.benchmarks import images
from tests.benchmarks.harness import data_option, record_option, report_tables, time_call

IMAGE_SIZE = 112  # eight of the network's 14-pixel patches
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.inference_mode()
def embed_images(pixels, network, image_size=IMAGE_SIZE):
    vectors = []
    for batch in torch.tensor(pixels).split(50):
        batch = ((batch / 255 - MEAN) / STD).permute(0, 3, 1, 2)
        batch = torch.nn.functional.interpolate(batch, image_size, mode="bicubic")
        vectors.append(network(batch).pooler_output.numpy())
    return np.vstack(vectors)


@click.command()
@data_option
@record_option
def main(data, record):
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    embedding = FunctionTransformer(lambda pixels: embed_images(pixels, network))
    models = {"DINOv2-small": make_pipeline(embedding, Normalizer(), fvrepro.RidgeClassifier(0.3))}
    models |= {recipe: fvrepro.make_classifier(recipe) for recipe in ("fast", "best")}
    rows = []
    for dataset in images.load_first_fold(data, n_test=2000), images.load_fashion_mnist(1000, 2000):
        fold, x, y = dataset.folds[0], dataset.test_images, dataset.test_labels
        for name, model in models.items():
            model.fit(dataset.train_images[fold], dataset.train_labels[fold])
            seconds, predicted = time_call(lambda model=model, x=x: model.predict(x))
            rows.append(
                {
                    "data": "Fashion-MNIST" if dataset.kind == "folder" else dataset.kind,
                    "model": name,
                    "accuracy": 100 * np.mean(predicted == y),
                    "image_seconds": seconds / len(y),
                }
            )
    versions = {name: metadata.version(name) for name in ("torch", "transformers")}
    report_tables("pretrained", {"pretrained": rows}, record, **versions)


if __name__ == "__main__":
    main()
