"""Set `fvrepro.notebook.NBVAL_CHECKS_ENABLED` in the kernels that nbval starts, and no others."""

import os

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.path.suffix == ".ipynb":
        os.environ["FVREPRO_GUARDS"] = "1"
    else:
        os.environ.pop("FVREPRO_GUARDS", None)
