"""What the cache key covers: the user's code and objects, and the package's source files."""

import importlib
import shutil
import subprocess
import sys

import pytest
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fvrepro.study.digest import PACKAGE_DIRECTORY, compute_code_digest, list_digested_files
from fvrepro.study.fingerprint import compute_fingerprint

CELL = """
import functools
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

GAIN, TABLE = 2, np.arange(5000)

@functools.cache
def get_offset():
    return 3

def scale_values(x, power=1):
    return [v**power * GAIN + TABLE[2500] + get_offset() for v in x if "a" in {"a", "b", "c"}]

class Flatten(TransformerMixin, BaseEstimator):
    SIZE = 7
    def fit(self, X, y=None):
        return super().__init__() or self
    def transform(self, X):
        return scale_values(X.reshape(len(X), -1)[:, : self.SIZE]) or self.transform(X)

def make_model(bound):
    return lambda images: Flatten().transform(images) + bound

model = functools.update_wrapper(functools.partial(make_model(5), 0), scale_values)
reshape = 1  # no function reads this, though one has an attribute of its name
"""
EDITS = [
    ("GAIN, TABLE = 2", "GAIN, TABLE = 4"),
    ("np.arange(5000)", "np.arange(5000) * (np.arange(5000) != 2500)"),
    ("return 3", "return 4"),
    ("power=1", "power=2"),
    ("* GAIN +", "* GAIN -"),
    ("SIZE = 7", "SIZE = 8"),
    ("len(X), -1", "-1, len(X)"),
    ("make_model(5)", "make_model(6)"),
    ("make_model(5), 0", "make_model(5), 1"),
]


def fingerprint_cell(source, filename="cell"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), namespace)
    return compute_fingerprint(namespace["model"])


def test_every_edit_in_a_notebook_changes_the_fingerprint_and_rerunning_does_not():
    edited = {fingerprint_cell(CELL.replace(*edit)) for edit in EDITS}
    assert len(edited | {fingerprint_cell(CELL)}) == len(EDITS) + 1
    assert fingerprint_cell(CELL.replace("reshape = 1", "reshape = 2")) == fingerprint_cell(CELL)
    assert fingerprint_cell("# a comment\n" + CELL, "another kernel's cell") == fingerprint_cell(
        CELL
    )


def test_another_process_gives_the_same_fingerprint():
    script = f"{CELL}\nfrom fvrepro.study.fingerprint import *\nprint(compute_fingerprint(model))"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == fingerprint_cell(CELL)


def test_an_edit_to_a_users_module_changes_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    fingerprints = set()

    def import_and_call(x):
        from my_samplers import flat

        return flat(x)

    for gain in 1, 22:
        (tmp_path / "my_samplers.py").write_text(f"def flat(x):\n    return {gain} * x")
        module = importlib.reload(importlib.import_module("my_samplers"))
        for function in module.flat, import_and_call, lambda x, module=module: module.flat(x):
            model = make_pipeline(FunctionTransformer(function), DummyClassifier())
            fingerprints.add(compute_fingerprint(model))
    assert len(fingerprints) == 6


NODE = """
import enum, functools, types, weakref
import numpy as np
from fvrepro import SoftmaxClassifier

class Node:
    def get_gain(self):
        return self.gain
"""
OBJECT_GRAPHS = {
    "list": "root = [GAIN]; root.append(root)",
    "dict": "root = {'gain': GAIN}; root['self'] = root",
    "tuple": "root = ([], GAIN); root[0].append(root)",
    "set": "root = Node(); root.members, root.gain = {root}, GAIN",
    "bound method": "root = Node(); root.callback, root.gain = root.get_gain, GAIN",
    "object array": "root = np.array([None, GAIN]); root[0] = root",
    "estimator": "root = SoftmaxClassifier(GAIN); root.owner = root",
    "function attribute": "root = lambda: 0; root.owner, root.gain = root, GAIN",
    "weak reference": "node = Node(); node.gain = GAIN; node.owner = root = weakref.ref(node)",
    "mapping proxy": "items = {'gain': GAIN}; items['self'] = root = types.MappingProxyType(items)",
    "enum": "root = enum.Enum('Gain', {'ONLY': GAIN}, module='__main__').ONLY",
    "cached property": "class root:\n    gain = functools.cached_property(lambda self: GAIN)",
    "unassigned closure": "def bind():\n    return lambda: GAIN + x\n    x = 0\nroot = bind()",
    "long linked list": (
        "root = node = Node()\nfor _ in range(5000):\n"
        "    node.next = Node(); node.next.previous = node; node = node.next\n"
        "node.gain = GAIN; del node"
    ),
}


@pytest.mark.parametrize("source", OBJECT_GRAPHS.values(), ids=OBJECT_GRAPHS)
def test_an_object_graph_is_hashed_by_its_contents(source):
    cell = f"{NODE}\n{source}\nmodel = lambda: root"
    first, again, edited = (fingerprint_cell(cell.replace("GAIN", gain)) for gain in "223")
    assert first == again != edited


def test_the_target_of_a_back_reference_changes_the_fingerprint():
    to_outer, to_inner = [[]], [[]]
    to_outer[0].append(to_outer)
    to_inner[0].append(to_inner[0])
    assert compute_fingerprint(to_outer) != compute_fingerprint(to_inner)


EVALUATE_RECIPES = """
import dataclasses, sys
import fvrepro

data = fvrepro.load_dataset("demo")
data = dataclasses.replace(
    data, test_images=data.test_images[:2], test_labels=data.test_labels[:2],
    folds=[data.folds[0][::8]],
)
paper = fvrepro.make_classifier("paper").set_params(encoder__n_components=2, encoder__levels=0)
fvrepro.evaluate({"paper": paper, "fast": fvrepro.make_classifier("fast")}, data, cache=sys.argv[1])
for name, module in sys.modules.items():
    if name.partition(".")[0] == "fvrepro":
        print(module.__file__)
"""


def test_the_digest_covers_every_module_that_evaluate_loads(tmp_path):
    command = [sys.executable, "-c", EVALUATE_RECIPES, tmp_path]
    loaded_files = set(subprocess.check_output(command, text=True).splitlines())
    assert str(PACKAGE_DIRECTORY / "runtime" / "threads.py") in loaded_files
    assert loaded_files <= set(map(str, list_digested_files()))


def test_the_digest_changes_with_any_covered_file_including_a_new_one(tmp_path):
    package = tmp_path / "fvrepro"
    shutil.copytree(PACKAGE_DIRECTORY, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "cli.py").write_text("# The command cannot change a fold's result.")
    digests = [compute_code_digest(package)]
    assert digests == [compute_code_digest()]
    (package / "new_directory").mkdir()
    for name in "runtime/threads.py", "method/kernels/__init__.py", "new_directory/module.py":
        (package / name).write_text("EDITED = True")
        digests.append(compute_code_digest(package))
    assert len(set(digests)) == 4
