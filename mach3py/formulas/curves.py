"""Operations that carry numbers of their own: a curve that is looked up, and a linear combination."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mach3py.arrays import FAR, Array
from mach3py.config.expressions import Node, constant
from mach3py.files import digest


@dataclass(init=False, eq=False)
class Numbered:
    """The `value` of a node, which computes it from its arguments. Equal numbers make equal nodes."""

    numbers: Array

    def __init__(self, numbers: ArrayLike) -> None:
        self.numbers = np.ascontiguousarray(numbers, float)
        self._hash = int(digest(self.numbers.ravel().view(np.uint8))[:15], 16)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and np.array_equal(self.numbers, other.numbers)


class Curve(Numbered):
    """Cubic pieces. Each row holds where one begins, then its coefficients in powers of the distance from there.

    The first row has the second's origin, and serves for all that lies below.
    """

    def __call__(self, x: Array) -> Array:
        origin, *powers = self.numbers.T[:, np.searchsorted(self.numbers[1:, 0], x, "right")]
        t = np.clip(x - origin, -FAR, FAR)
        return powers[0] + t * (powers[1] + t * (powers[2] + t * powers[3]))

    def partial(self, node: Node, _: int) -> Node:
        slopes = np.zeros_like(self.numbers)
        slopes[:, 0], slopes[:, 1:4] = self.numbers[:, 0], self.numbers[:, 2:] * [1, 2, 3]
        return Node("lookup", *node.args, value=Curve(slopes))


class Combination(Numbered):
    """A constant, then a multiple of each argument."""

    def __call__(self, *arguments: Array) -> Array:
        return self.numbers[0] + sum(k * x for k, x in zip(self.numbers[1:], arguments, strict=True))

    def partial(self, _: Node, position: int) -> Node:
        return constant(self.numbers[1 + position])


KINDS = {"lookup": Curve, "linear": Combination}


def lookup(x: Node, points: ArrayLike, values: ArrayLike) -> Node:
    """Finite values at increasing points, interpolated linearly, and constant beyond the ends."""
    origins, heights = np.asarray(points, float), np.asarray(values, float)
    rows = np.zeros((len(origins), 5))
    rows[:, 0], rows[:, 1], rows[:-1, 2] = origins, heights, np.diff(heights) / np.diff(origins)
    return Node("lookup", x, value=Curve([[*rows[0, :2], 0, 0, 0], *rows]))


def lookup_2d(x: Node, y: Node, axes: Sequence[Array], values: Array) -> Node:
    """As `lookup`, on a grid. The rows of values lie end to end in one curve."""
    place, along = (lookup(node, axis, np.arange(len(axis))) for node, axis in zip((x, y), axes, strict=True))
    row = Node("min", Node("floor", place), constant(len(values) - 2))
    start = Node("+", Node("*", row, constant(values.shape[1])), along)
    low, high = (lookup(start, np.arange(part.size), part.ravel()) for part in (values[:-1], values[1:]))
    return Node("+", low, Node("*", Node("-", place, row), Node("-", high, low)))


def linear(offset: float, multiples: Sequence[float], parameters: Sequence[Node]) -> Node:
    """offset + Σ multiple × parameter, in one instruction."""
    return Node("linear", *parameters, value=Combination([offset, *multiples]))


def fitted(x: Node, function: Callable[[Array], Array], points: Array, tolerance: Callable[[Array], Array]) -> Node:
    """A function between the outer `points`, in pieces that are halved until they match it; linear beyond them."""
    powers, probes = (np.vander(np.array(t) / 6, 4, True) for t in ([0, 2, 4, 6], [1, 3, 5]))
    starts, widths, rows = points[:-1], np.diff(points), []
    for halvings in range(31):
        values = function(starts + widths * np.arange(7)[:, None] / 6)
        cubics = np.linalg.solve(powers, values[::2])
        good = (abs(probes @ cubics - values[1::2]) <= tolerance(values[1::2])).all(0)
        good |= halvings == 30 or len(starts) > 2000
        rows += list(np.vstack([starts, cubics / widths ** np.arange(4)[:, None]]).T[good])
        starts, widths = np.r_[starts[~good], (starts + widths / 2)[~good]], np.tile(widths[~good] / 2, 2)
        if not len(starts):
            break
    heights = function(points)
    slopes = np.diff(heights) / np.diff(points)
    first, last = ([points[i], heights[i], slopes[i], 0, 0] for i in (0, -1))
    return Node("lookup", x, value=Curve([first, *sorted(rows, key=lambda row: row[0]), last]))


def written(node: Node) -> list[Any]:
    """A tree as plain lists: a row of operation, value and earlier rows for each distinct part."""
    rows: dict[Node, int] = {}

    def visit(part: Node) -> None:
        if part not in rows:
            for arg in part.args:
                visit(arg)
            rows[part] = len(rows)

    visit(node)
    return [
        [part.op, part.value.numbers.tolist() if part.op in KINDS else part.value, *(rows[arg] for arg in part.args)]
        for part in rows
    ]


def read(rows: Sequence[Any]) -> Node:
    """The tree that `written` wrote."""
    nodes: list[Node] = []
    for op, value, *args in rows:
        nodes.append(Node(op, *(nodes[i] for i in args), value=KINDS[op](value) if op in KINDS else value))
    return nodes[-1]
