"""Validation of labels and parameters."""

import numpy as np
import pytest

from fvrepro.runtime.checks import check_classes, check_image_size


def test_many_small_classes_pass_without_warning_but_continuous_labels_raise(recwarn):
    check_classes(np.arange(40))
    assert not recwarn
    with pytest.raises(ValueError, match="Unknown label type"):
        check_classes(np.linspace(0, 1, 40))


@pytest.mark.parametrize(
    ("value", "expected"),
    [(8, (8, 8)), (np.int64(96), (96, 96)), ([64, 4096], (64, 4096)), (np.array([9, 8]), (9, 8))],
)
def test_image_size_is_returned_as_a_pair_of_ints(value, expected):
    size = check_image_size(value)
    assert size == expected and {type(side) for side in size} == {int}


@pytest.mark.parametrize("value", [7, 4097, 96.0, True, None, "96", (96,), (96, 7), (9, 9, 9)])
def test_invalid_image_size_is_named(value):
    with pytest.raises(ValueError, match="image_size must be an integer from 8 to 4096") as error:
        check_image_size(value)
    assert str(error.value).endswith(repr(value))
