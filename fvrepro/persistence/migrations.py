"""Let `pickle.load` find the classes and functions that have moved since a release.

A pickle stores each by module and name. The unpickler imports that module and reads that
attribute, so an import hook gives every module in `MOVED_NAMES` a fallback `__getattr__`, and
creates the module if it no longer exists. Renamed attributes are mapped by each class's
`__setstate__`. `import fvrepro` runs this module: import nothing slow here.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import Any

# The name in a released pickle, and the current name, both relative to the package.
MOVED_NAMES = {
    "datasets.load_dataset": "study.loading.load_dataset",
    "images.intensity.with_scale": "images.intensity.attach_scale",
    "method.calibration.Calibration": "pipeline.calibration.Calibration",
    "method.channels.Channel": "extensions.channels.Channel",
    "method.channels.ChannelEncoder": "extensions.channels.ChannelEncoder",
    "method.channels._FittedChannel": "extensions.channels.ChannelVocabulary",
    "method.classifier.ImageClassifier": "pipeline.classifier.ImageClassifier",
    "method.descriptors.PatchSpace": "method.descriptors.PatchProjector",
    "method.recipes.make_classifier": "pipeline.recipes.make_classifier",
    "method.ridge.RidgeClassifier": "extensions.ridge.RidgeClassifier",
    "method.saliency.sdsp": "method.saliency.compute_sdsp",
    "method.saliency.spectral_residual": "method.saliency.compute_spectral_residual",
    "model_file.load_model": "persistence.model_file.load_model",
    "model_file.save_model": "persistence.model_file.save_model",
    "study.claims.Effect": "study.intervals.Effect",
    "study.claims.compare": "study.comparison.compare",
}
_OLD_MODULES = {f"fvrepro.{name}".rpartition(".")[0] for name in MOVED_NAMES}


def _import_moved_name(module_name: str, name: str) -> Any:
    current_name = MOVED_NAMES.get(f"{module_name}.{name}".removeprefix("fvrepro."))
    if current_name is None:
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
    module_name, _, name = f"fvrepro.{current_name}".rpartition(".")
    return getattr(import_module(module_name), name)


class MigrationImporter:
    """The finder and the loader of the modules that `MOVED_NAMES` lists."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        # Only later finders are asked, so two instances (after a reload) cannot recurse.
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec = next(filter(None, specs), None) or ModuleSpec(name, None)
        spec.loader_state, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Use the default module type."""

    def exec_module(self, module: Any) -> None:
        if source_loader := module.__spec__.loader_state:
            module.__loader__ = module.__spec__.loader = source_loader
            source_loader.exec_module(module)
        module.__getattr__ = partial(_import_moved_name, module.__name__)


def install_import_hook() -> None:
    sys.meta_path.insert(0, MigrationImporter())
