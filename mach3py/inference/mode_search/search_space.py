"""What a mode search is told about the prior of each coordinate."""

from enum import IntEnum
from typing import NamedTuple

from mach3py.packing import Array, Ints, Reals


class CoordinateKind(IntEnum):
    """How likely a coordinate is to separate modes. Every kind is scanned; higher kinds get more of the search."""

    LINEAR = 0  # scales a prediction, and has an informative prior
    NUISANCE = 1  # any other with an informative prior
    AMPLITUDE = 2  # scales a prediction, and has a flat prior: the neck of a funnel lies where it is 0
    OSCILLATION = 3  # has a flat prior, and the curvature at one mode gives the width of all
    GENERAL = 4  # has a flat prior, and nothing is known about its effect


class SearchSpace(NamedTuple):
    """Arrays with one item for each coordinate of a target.

    Attributes
    ----------
    lower, upper
        A finite range that covers the prior. For an improper prior it is a wide range around the start.
    kinds
        Values of `CoordinateKind`.
    is_logarithmic
        The coordinate is the logarithm of a parameter with a log-flat prior.
    is_separable
        The parameter is a monotonic function of this coordinate alone.
    improper_limits : shape (coordinate, 2)
        Below and above: NaN where the prior is integrable, else the farthest value that can be evaluated.
    """

    lower: Reals
    upper: Reals
    kinds: Ints
    is_logarithmic: Array
    is_separable: Array
    improper_limits: Array
