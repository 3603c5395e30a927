"""Write what version 0.1.0 stored: pickled estimators and an output folder.

It ran once, with that version installed. Its files stay in tests/data/released for good.
"""

import gzip
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
from fvrepro.output import OutputFolder
from fvrepro.study.study import Study

import fvrepro
from fvrepro.study.settings import Settings

TARGET = Path(__file__).parents[1] / "data" / "released"

demo = fvrepro.load_dataset("demo")
rows = demo.train_labels < 3
images, labels = (
    demo.train_images[rows][:, ::3, ::3],
    np.array(list("abc"))[demo.train_labels[rows]],
)
new = demo.test_images[:6, ::3, ::3]
vectors = np.random.default_rng(0).normal(size=(60, 5))
channels = [
    fvrepro.Channel("colour", 4, 6, 3, side=32, stride=2, contrast=200),
    fvrepro.Channel("gradients", 3, 6, 3, side=32, dilation=2, contrast=1),
]
paper = fvrepro.make_classifier("paper").set_params(encoder__n_components=3, encoder__patch_size=4)
fast = fvrepro.make_classifier("fast").set_params(encoder__channels=channels)
cases = {
    "paper": (paper.fit(images, labels), "predict_proba", new),
    "fast": (fast.fit(images, labels), "decision_function", new),
    "fast, other size": (fast, "decision_function", demo.test_images[:2, ::2, ::3]),
    "patch encoder": (paper.encoder_, "transform", new[:2]),
    "channel encoder": (fast.encoder_, "transform", new[:2]),
    "gmm": (fvrepro.DiagonalGMM(2).fit(vectors), "score", vectors),
    "selector": (fvrepro.MutualInfoSelector().fit(vectors, labels), "transform", vectors),
    "softmax": (fvrepro.SoftmaxClassifier().fit(vectors, labels), "predict_proba", vectors),
    "ridge": (fvrepro.RidgeClassifier().fit(vectors, labels), "decision_function", vectors),
}
frozen = {name: (m, call, x, getattr(m, call)(x)) for name, (m, call, x) in cases.items()}
(TARGET / "estimators.pickle.gz").write_bytes(gzip.compress(pickle.dumps(frozen)))

with tempfile.TemporaryDirectory() as root:
    folder = OutputFolder(Path(root, "out"))
    with folder.claim(print):
        study = Study(Settings("quick", "demo", n_components=2))
        study.run("pyramid", "sampling").write(folder.staging / "results")
        (folder.staging / "html").mkdir()
        (folder.staging / "html" / "index.html").write_text("<p>The book of version 0.1.0</p>")
        folder.publish(print)
    shutil.make_archive(str(TARGET / "output"), "zip", folder.root)
