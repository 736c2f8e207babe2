"""Names for the array types that batches travel as."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Keys = NDArray[np.uint64]
Longs = NDArray[np.int64]

Single = Any
"""A float32 inside a kernel, where `float()` would widen it."""
