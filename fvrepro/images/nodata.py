"""Detect the no-data values of a raster, which must not affect its intensity scale."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CONVENTIONAL_SENTINELS = {-999, -999.9, -9999, -32767, -32768, -99999, 9999, 99999, 1e20}
# Beyond these limits lie the int32 minimum, the float32 extremes and netCDF's fill value.
_MIN_DATA_VALUE, _MAX_DATA_VALUE = -1e9, 1e30
# The gap from a sentinel to the other values, in multiples of their range.
_CONVENTIONAL_MIN_GAP, _UNCONVENTIONAL_MIN_GAP = 0.1, 10


def _is_sentinel(extreme: float, values: NDArray[Any]) -> bool:
    """Return whether `extreme`, the minimum or the maximum of `values`, marks missing data."""
    is_conventional = (
        float(f"{extreme:.6g}") in _CONVENTIONAL_SENTINELS
        or not _MIN_DATA_VALUE < extreme < _MAX_DATA_VALUE
    )
    if not math.isfinite(extreme) or not (is_conventional or extreme < -999):
        return False
    others = values[values != extreme]
    if not others.size:
        return is_conventional
    low, high = float(others.min()), float(others.max())
    gap = max(low - extreme, extreme - high)
    if is_conventional:
        return gap > _CONVENTIONAL_MIN_GAP * (high - low)
    return extreme < low and gap > _UNCONVENTIONAL_MIN_GAP * (high - low) > 0


def mask_nodata(values: NDArray[Any], *, mask_nan: bool) -> NDArray[Any]:
    """Return `values` as a masked array if it has sentinels or, with `mask_nan`, NaN.

    Values that are already masked stay masked.
    """
    data, mask = np.ma.getdata(values), np.ma.getmaskarray(values)
    if mask_nan and data.dtype.kind == "f":
        mask = mask | np.isnan(data)
    for _ in range(2):  # a mosaic of rasters may have two sentinels
        if data.dtype.kind not in "fiu" or mask.all():
            break
        valid = data[~mask] if mask.any() else data
        extremes = sorted([valid.min().item(), valid.max().item()], key=abs, reverse=True)
        sentinel = next((value for value in extremes if _is_sentinel(value, valid)), None)
        if sentinel is None:
            break
        mask = mask | (data == sentinel)
    return np.ma.MaskedArray(data, mask) if mask.any() else data
