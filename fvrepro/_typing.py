"""Type aliases of the arrays that the modules exchange."""

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
Int32Array = NDArray[np.int32]
IndexArray = NDArray[np.intp]
ImageArray = NDArray[np.uint8]  # RGB: (n_images, height, width, 3), or one image
ImageSize = tuple[int, int]  # height, width
