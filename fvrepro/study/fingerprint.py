"""Hash a model by everything that determines its predictions, including code from a notebook.

Neither serializer will do alone: pickle refers to a function by name and ignores its body, and
cloudpickle's bytes differ between kernels.
"""

import dis
import hashlib
import importlib
import pickle
import site
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fvrepro.study.digest import CODE_DIGEST, PACKAGE_DIRECTORY

_LIBRARY_DIRECTORIES = (
    str(PACKAGE_DIRECTORY),
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
# Hashed by value wherever they occur: whether two equal ones are one object is an accident.
_VALUE_TYPES = (type(None), int, float, complex, str, bytes, tuple, np.generic, np.dtype)


class FingerprintError(TypeError):
    """A value refers to an object whose state cannot be read, such as a lock or an open file."""


def _is_library_file(file: str | None) -> bool:
    return file is not None and any(map(Path(file).is_relative_to, _LIBRARY_DIRECTORIES))


def _is_library_module(name: str | None) -> bool:
    """Distinguish a library, which its version identifies, from code that the user may edit."""
    module = sys.modules.get(name or "")
    if module is None or name == "__main__":
        return False
    return not hasattr(module, "__file__") or _is_library_file(module.__file__)


@cache
def _get_version(module_name: str | None) -> str:
    package = sys.modules.get((module_name or "").partition(".")[0])
    return str(getattr(package, "__version__", ""))


def _iter_operands(code: CodeType, *opnames: str) -> Iterator[str]:
    """Yield the operands of the instructions `opnames`, in `code` and its nested functions."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in opnames:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_operands(constant, *opnames)


def _describe_function(function: FunctionType) -> list[Any]:
    code, namespace, closure = function.__code__, function.__globals__, function.__closure__
    if _is_library_file(code.co_filename):
        version = _get_version(function.__module__)
        return [code.co_qualname, namespace.get("__name__"), version, closure]
    global_names = set(_iter_operands(code, "LOAD_GLOBAL", "LOAD_NAME")) & namespace.keys()
    dependencies = [namespace[name] for name in sorted(global_names)]
    for name in _iter_operands(code, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):  # a relative or an optional import
            dependencies.append(importlib.import_module(name))
    attributes = vars(function)
    return [code, function.__defaults__, function.__kwdefaults__, closure, attributes, dependencies]


def _describe_namespace(owner: type | ModuleType) -> list[Any]:
    """Describe a library's class or module by name and version, and the user's by its members."""
    module_name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    if _is_library_module(module_name):
        return [module_name, getattr(owner, "__qualname__", ""), _get_version(module_name)]
    members = {
        name: member
        for name, member in vars(owner).items()
        if name != "_abc_impl" and (isinstance(member, FunctionType) or not name.startswith("__"))
    }
    return [getattr(owner, "__bases__", ()), members]


def _describe_object(value: Any) -> Any:
    """Return a picklable substitute for `value`, or `value` itself if pickle covers its state."""
    match value:
        case FunctionType():
            return _describe_function(value)
        case type() | ModuleType():
            return _describe_namespace(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        case CellType():
            with suppress(ValueError):  # the variable is not assigned yet
                return [value.cell_contents]
            return []
        case set() | frozenset():
            return ["set", *sorted(value, key=repr)]
        case MappingProxyType():
            return dict(value)
        case weakref.ref():
            return [value()]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case BaseEstimator() if type(value).__module__.startswith("fvrepro."):
            state = {name: item for name, item in vars(value).items() if name != "n_jobs"}
            return [type(value), state]
    if callable(value) and hasattr(value, "__wrapped__") and not isinstance(value, partial):
        return [value.__wrapped__]  # such as functools.cache, which pickles by name
    return value


class _GraphHasher(pickle.Pickler):
    """Hashes an object graph breadth first, so that neither cycles nor depth cause recursion.

    Each object is pickled once, with every object that it refers to replaced by its queue index.
    """

    def __init__(self) -> None:
        self._digest = hashlib.sha256(CODE_DIGEST.encode())
        super().__init__(SimpleNamespace(write=self._digest.update), protocol=4)
        self.fast = True  # no memo, so equal values give equal bytes
        self._queue: list[Any] = []  # also keeps each object alive, so that its id stays unique
        self._index_by_id: dict[int, int] = {}
        self._is_at_root = False

    def persistent_id(self, value: Any) -> int | None:
        is_root, self._is_at_root = self._is_at_root, False
        if is_root or isinstance(value, _VALUE_TYPES):
            return None
        if id(value) not in self._index_by_id:
            self._index_by_id[id(value)] = len(self._queue)
            self._queue.append(value)
        return self._index_by_id[id(value)]

    def hash_graph(self, root: Any) -> str:
        self._queue.append(root)
        for value in self._queue:  # `persistent_id` appends to it
            description = _describe_object(value)
            self._is_at_root = True
            try:
                self.dump(description)
            except Exception as error:  # an object's `__reduce__` may raise anything
                raise FingerprintError(
                    f"it refers to a {type(value).__name__} object that cannot be hashed ({error})"
                ) from error
        return self._digest.hexdigest()


def compute_fingerprint(*values: Any) -> str:
    """Hash `values`, the code of any function or class among them, and what that code refers to."""
    return _GraphHasher().hash_graph(values)
