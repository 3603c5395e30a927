"""Every public name describes its parameters, and has an example that runs by itself."""

import doctest
import inspect
import re

import pytest

import fvrepro


@pytest.mark.parametrize("name", sorted({*fvrepro.__all__} - {"TrainingResult"}))
def test_a_public_name_is_documented(name):
    member = getattr(fvrepro, name)
    text = inspect.getdoc(member)
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed
    if name not in ("DataError", "Dataset"):
        described = re.findall(r"^(\w[\w, ]*)(?: : .*)?\n    \S", text, re.M)
        assert set(inspect.signature(member).parameters) <= set(", ".join(described).split(", "))
