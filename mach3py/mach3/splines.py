"""MaCh3's files of binned splines, as tables of values at knots."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mach3py.errors import UserError
from mach3py.files import reading
from mach3py.packing import Array
from mach3py.spectra.splines import knot_slopes

INTERPOLATIONS = {
    "TSpline3": "cubic",
    "Linear": "linear",
    "LinearFunc": "linear",
    "Akima": "akima",
    "Monotonic": "monotonic",
    "KochanekBartels": "kochanek_bartels",
}


class Splines(NamedTuple):
    """`slopes` is given only where MaCh3's curves are not what the interpolation makes of the values."""

    knots: Array
    values: Array
    slopes: Array | None


class SplineFile:
    """TSpline3 objects named dev.<spline>.<mode>.sp.<i>.<j>.<k>, on the three axes of the histogram dev_tmp.0.0."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        import uproot

        self._path = path
        with reading(path):
            self._file = stack.enter_context(uproot.open({path: None}, handler=uproot.MemmapSource, object_cache=None))
            self._keys = {re.sub("[._]", ".", key): key for key in self._file.keys(cycle=False)}
            self.edges: list[Array] = [axis.edges() for axis in self._get("dev.tmp.0.0").axes]
        if len(self.edges) == 2:
            self.edges.append(np.array([-np.inf, np.inf]))

    def read(self, spline: str, suffix: str, interpolation: str, caps: tuple[float, float]) -> Splines:
        shape = tuple(len(edges) - 1 for edges in self.edges)
        with reading(self._path):
            curves = [self._knots(f"dev.{spline}.{suffix}.sp.{i}.{j}.{k}") for i, j, k in np.ndindex(shape)]
        flat = [bool((abs(curve[:, 1] - 1) <= 1e-5).all()) for curve in curves]  # MaCh3 drops these
        knots = max(curves, key=len)[:, 0]
        if any(not is_flat and not np.array_equal(c[:, 0], knots) for c, is_flat in zip(curves, flat, strict=True)):
            raise UserError(f"{self._path}: the splines of {spline} have different knots")
        one = np.c_[knots, np.ones(len(knots)), np.zeros((len(knots), 3))]
        _, y, b, c, d = np.moveaxis(
            np.array([one if is_flat else curve for curve, is_flat in zip(curves, flat, strict=True)]), 2, 0
        )
        width, b, c, d = np.diff(knots), b[:, :-1], c[:, :-1], d[:, :-1]
        stored, straight = np.stack([b, b + width * (2 * c + 3 * d * width)], -1), (c == 0) & (d == 0)
        if caps != (-np.inf, np.inf):
            y = np.where(np.c_[flat], 1, np.clip(y, *caps))
            stored = _by_interval(knot_slopes("cubic", knots, y))
            straight = (stored == (np.diff(y) / width)[..., None]).all(-1)
        slopes = None
        if interpolation != "linear":
            ours = _by_interval(knot_slopes(interpolation, knots, y))
            theirs = np.where(straight[..., None] | (interpolation == "cubic"), stored, ours)
            if interpolation != "kochanek_bartels" and abs(theirs - ours).max() * width.max() > 1e-10:
                slopes = theirs.reshape(*shape, -1, 2)
        return Splines(knots, y.reshape(*shape, -1), slopes)

    def _get(self, name: str) -> Any:
        name = re.sub("[._]", ".", name)
        if (key := self._keys.get(name) or self._keys.get(name.removesuffix(".0"))) is None:  # k = 0 may be left out
            raise UserError(f"{self._path} has no {name}; check SplineName, the mode's SplineSuffix and the file")
        return self._file[key]

    def _knots(self, name: str) -> Array:
        pieces = self._get(name).member("fPoly")
        return np.array([[piece.member(key) for key in ("fX", "fY", "fB", "fC", "fD")] for piece in pieces])


def _by_interval(slopes: Array) -> Array:
    return np.stack([slopes[..., :-1], slopes[..., 1:]], -1)
