"""Classify a JPEG in an environment with only requirements-predict.txt. `.ci/run` runs this."""

import csv
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

RELEASED = Path(__file__).parent / "data" / "released"

for package in "jupyter_core", "IPython", "imagecodecs", "pillow_heif", "tifffile":
    assert find_spec(package) is None, f"{package} is installed"

expected = np.load(RELEASED / "model-2-answers.npz")
with tempfile.TemporaryDirectory() as directory:
    Image.fromarray(expected["images"][0]).save(
        Path(directory, "a.jpg"), quality=100, subsampling=0
    )
    command = [sys.executable, "-m", "fvrepro", "predict", RELEASED / "fast-2.fvr", "a.jpg"]
    output = subprocess.check_output([*command, "--explain", "maps"], cwd=directory)
    assert len(list(Path(directory, "maps").glob("*.png"))) == 1

_, row = csv.reader(output.decode().splitlines())
np.testing.assert_allclose(np.array(row[4:], float), expected["fast"][0], atol=0.05)
print("The small install classifies a JPEG.")
