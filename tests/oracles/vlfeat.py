"""A ctypes binding of VLFeat (Debian's libvlfeat1)."""

import ctypes
import ctypes.util
from ctypes import c_double, c_int, c_uint32, c_ulonglong, c_void_p

import numpy as np

_FLOAT, _IMPROVED = 1, 3
_SIZE = c_ulonglong
_SIGNATURES = {
    "vl_fisher_encode": (
        _SIZE,
        c_void_p,
        c_uint32,
        c_void_p,
        _SIZE,
        _SIZE,
        c_void_p,
        c_void_p,
        c_void_p,
        _SIZE,
        c_int,
    ),
    "vl_gmm_new": (c_void_p, c_uint32, _SIZE, _SIZE),
    "vl_gmm_delete": (None, c_void_p),
    "vl_gmm_em": (c_double, c_void_p, c_void_p, _SIZE),
    "vl_gmm_cluster": (c_double, c_void_p, c_void_p, _SIZE),
    "vl_gmm_set_max_num_iterations": (None, c_void_p, _SIZE),
    "vl_dsift_new_basic": (c_void_p, c_int, c_int, c_int, c_int),
    "vl_dsift_process": (None, c_void_p, c_void_p),
    "vl_dsift_delete": (None, c_void_p),
    "vl_set_num_threads": (None, _SIZE),
}
_PARAMETERS = ("priors", "means", "covariances")


class _DenseSift(ctypes.Structure):
    """The start of dsift.h's VlDsiftFilter, whose getters are inline and so not in the library."""

    _fields_ = (
        ("geometry", c_int * 14),
        ("window_size", c_double),
        ("n_frames", c_int),
        ("length", c_int),
        ("frames", c_void_p),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


def _to_float32(*arrays):
    return [np.ascontiguousarray(array, np.float32) for array in arrays]


class VLFeat:
    @classmethod
    def load_library(cls):
        """Return the library, or None where it is not installed."""
        name = ctypes.util.find_library("vl")
        return name and cls(ctypes.CDLL(name))

    def __init__(self, library):
        self.library = library
        signatures = dict(_SIGNATURES)
        for name in _PARAMETERS:
            signatures[f"vl_gmm_set_{name}"] = (None, c_void_p, c_void_p)
            signatures[f"vl_gmm_get_{name}"] = (ctypes.POINTER(ctypes.c_float), c_void_p)
        for name, (return_type, *argument_types) in signatures.items():
            function = getattr(library, name)
            function.restype, function.argtypes = return_type, argument_types

    def compute_fisher_vector(self, descriptors, weights, means, variances, improved=True):
        x, weights, means, variances = _to_float32(descriptors, weights, means, variances)
        (k, d), out = means.shape, np.empty(2 * means.size, np.float32)
        self.library.vl_fisher_encode(
            out.ctypes.data, _FLOAT, means.ctypes.data, d, k, variances.ctypes.data,
            weights.ctypes.data, x.ctypes.data, len(x), _IMPROVED if improved else 0,
        )  # fmt: skip
        return out

    def compute_dense_sift(self, grey, step, cell_size):
        (grey,) = _to_float32(grey)
        address = self.library.vl_dsift_new_basic(grey.shape[1], len(grey), step, cell_size)
        self.library.vl_dsift_process(address, grey.ctypes.data)
        sift_filter = _DenseSift.from_address(address)
        descriptors = np.ctypeslib.as_array(
            sift_filter.descriptors, (sift_filter.n_frames, sift_filter.length)
        ).copy()
        self.library.vl_dsift_delete(address)
        return descriptors

    def fit_gmm(self, descriptors, k, max_iter, initial_parameters=None):
        """Return (weights, means, variances) after EM. By default VLFeat initialises them."""
        (x,) = _to_float32(descriptors)
        gmm = self.library.vl_gmm_new(_FLOAT, x.shape[1], k)
        self.library.vl_gmm_set_max_num_iterations(gmm, max_iter)
        for name, values in zip(_PARAMETERS, _to_float32(*initial_parameters or ()), strict=False):
            getattr(self.library, f"vl_gmm_set_{name}")(gmm, values.ctypes.data)
        run = self.library.vl_gmm_em if initial_parameters else self.library.vl_gmm_cluster
        run(gmm, x.ctypes.data, len(x))
        shapes = (k,), (k, x.shape[1]), (k, x.shape[1])
        fitted = [
            np.ctypeslib.as_array(getattr(self.library, f"vl_gmm_get_{name}")(gmm), shape).copy()
            for name, shape in zip(_PARAMETERS, shapes, strict=True)
        ]
        self.library.vl_gmm_delete(gmm)
        return fitted
