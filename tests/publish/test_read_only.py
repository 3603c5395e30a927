"""The package works where nothing around it can be written, as in many containers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fvrepro

PROGRAM = """
import fvrepro
from fvrepro.method.kernels.simd import round_up_to_lanes
print(fvrepro.__file__, round_up_to_lanes(1) > 1, sep="\\n")
"""


def test_kernels_compile_with_no_writable_cache_directory(tmp_path):
    package = tmp_path / "fvrepro"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fvrepro.__file__).parent, package, ignore=ignore)
    # A file at the directory's path also stops the root user, who ignores permissions.
    for path in tmp_path / "home", package / "method" / "kernels" / "__pycache__":
        path.touch()
    homes = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=os.environ | homes,
        capture_output=True,
        text=True,
    )
    assert run.stdout.splitlines() == [str(package / "__init__.py"), "True"], run.stderr
