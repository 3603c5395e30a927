"""Labelled images: the table of a user's files and its three readers, STL-10 and the demo set."""

from fvrepro.datasets.dataset import Dataset
from fvrepro.images.errors import DataError

__all__ = ["DataError", "Dataset"]
