"""What kernels share with modules that must load without numba."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
FAR = 1e30  # distances beyond a curve's ends are capped, so that 0 × ∞ does not arise
