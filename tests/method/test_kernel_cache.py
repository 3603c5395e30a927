"""The names under which compiled kernels are cached."""

import runpy
import shutil
from pathlib import Path

import pytest

import fvrepro

PACKAGE = Path(fvrepro.__file__).parent


@pytest.mark.parametrize("edited_file", ["method/kernels/simd.py", "extensions/kernels/edges.py"])
def test_editing_any_kernel_source_changes_the_cache_key(tmp_path, edited_file):
    copy = shutil.copytree(PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))

    def get_cache_key():
        kernel = runpy.run_path(str(copy / "method/kernels/__init__.py"))["kernel"]
        return kernel(lambda: None).py_func.__qualname__

    original_key = get_cache_key()
    assert get_cache_key() == original_key
    with (copy / edited_file).open("a") as file:
        file.write("# edited\n")
    assert get_cache_key() != original_key
