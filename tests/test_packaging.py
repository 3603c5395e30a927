"""The package's metadata files agree with each other."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def test_small_install_requirements_are_package_dependencies():
    _, *requirements = (ROOT / "requirements-predict.txt").read_text("utf-8").splitlines()
    assert requirements and set(requirements) <= set(PROJECT["dependencies"])


def test_citation_has_the_package_version():
    assert f"\nversion: {PROJECT['version']}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
