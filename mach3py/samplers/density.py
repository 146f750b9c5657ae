"""The signature of a log density: `density(words, x, gradient, request) -> value`.

`words` is the target's own packed data. `gradient` is filled if `request` is GRADIENT and the value is finite.
The value is -inf where the density is 0, and NaN if it could not be found, which stops the sampler.
"""

from numba import types

from mach3py.packing import REALS, WORDS

DENSITY = types.float64(WORDS, REALS, REALS, types.int64)
VALUE, GRADIENT = 0, 1
