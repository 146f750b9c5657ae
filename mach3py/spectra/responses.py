"""Products of responses, and their adjoint. The same kernels serve binned and event-by-event responses."""

from typing import NamedTuple

from mach3py.compiled import fill, inline, kernel, vector_kernel
from mach3py.formulas.interpreter import Memory
from mach3py.packing import Array, Indices, Many, Reals, Singles, unpack

OUTSIDE = ("hold", "linear", "cubic")
HOLD, LINEAR, CUBIC = range(3)

# The rows from one interval to the next: 1 for values alone, 2 with slopes at the knots, 4 with slopes by interval.
VALUES = 1

Basis = tuple[float, float, float, float]


class Curves(NamedTuple):
    """One parameter's responses of a block's items, as rows of `width` numbers. One of the tables is empty.

    The rows hold only the items in `spans`, so a step reads long stretches of memory and nothing that is flat.
    An interval reads four rows, (value, slope) at its two ends; or two values, if the interpolation is linear.
    """

    slot: int
    knots: Reals
    step: int
    outside: int
    spans: Indices  # the first item and the length of each
    width: int
    singles: Singles
    doubles: Reals


class Block(NamedTuple):
    """table[out + i] = table[base[i]] × the product of item i's responses.

    As many slots again follow, which keep the products alone, and then the parameters at which they were made.
    """

    curves: Many
    base: Indices
    out: int

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that it takes."""
        return len(self.base) + 0.5 * sum(curves.width for curves in self.curves)


@kernel
def _basis(curves: Curves, x: float) -> tuple[int, Basis, Basis]:
    """The first row of the interval at `x`, its rows' weights in the response, and those in the derivative."""
    knots, k = curves.knots, 0
    while k < len(knots) - 2 and x >= knots[k + 1]:
        k += 1
    width = knots[k + 1] - knots[k]
    end = x if curves.outside == CUBIC else min(max(x, knots[0]), knots[-1])
    t, beyond, live = (end - knots[k]) / width, x - end, 1.0 * (x == end or curves.outside != HOLD)
    u = 1 - t
    if curves.step == VALUES:
        h, d = (u, t, 0.0, 0.0), (-live / width, live / width, 0.0, 0.0)
    else:
        rise = 6 * t * u / width * live
        h = (u * u * (1 + 2 * t), t * u * u * width, t * t * (1 + 2 * u), -t * t * u * width)
        d = (-rise, u * (1 - 3 * t) * live, rise, t * (1 - 3 * u) * live)
    return k * curves.step, (h[0] + beyond * d[0], h[1] + beyond * d[1], h[2] + beyond * d[2], h[3] + beyond * d[3]), d


@inline
def _rows(table: Array, n: int, first: int, step: int) -> tuple[Array, Array, Array, Array]:
    third = first if step == VALUES else first + 2 * n  # a linear response reads its two rows twice, from the cache
    return table[first:], table[first + n :], table[third:], table[third + n :]


@inline
def _combine(weights: Basis, rows: tuple[Array, Array, Array, Array], i: int) -> float:
    return weights[0] * rows[0][i] + weights[1] * rows[1][i] + weights[2] * rows[2][i] + weights[3] * rows[3][i]


@vector_kernel
def _multiply(weights: Basis, rows: tuple[Array, Array, Array, Array], product: Reals) -> None:
    for i in range(len(product)):
        response = _combine(weights, rows, i)
        product[i] *= response if response > 0 else 0.0


@inline
def _note_parameters(all_curves: Many, table: Reals, seen: Reals) -> bool:
    """Whether any has changed since the last call. `seen` is all 0 before the first."""
    changed, seen[0] = not seen[0], 1.0
    for k in range(len(all_curves)):
        x = table[unpack(all_curves[k], Curves).slot]
        changed, seen[k + 1] = changed | (seen[k + 1] != x), x
    return changed


@kernel
def respond(blocks: Many, table: Reals) -> None:
    for words in blocks:
        block = unpack(words, Block)
        base, n = block.base, len(block.base)
        out, product = table[block.out :], table[block.out + n : block.out + 2 * n]
        changed = _note_parameters(block.curves, table, table[block.out + 2 * n :])
        fill(product[: n * changed], 1.0)
        for item in block.curves[: len(block.curves) * changed]:
            curves = unpack(item, Curves)
            row, weights, _ = _basis(curves, table[curves.slot])
            first = row * curves.width
            for k in range(0, len(curves.spans), 2):
                span = product[curves.spans[k] :][: curves.spans[k + 1]]
                if len(curves.singles):
                    _multiply(weights, _rows(curves.singles, curves.width, first, curves.step), span)
                else:
                    _multiply(weights, _rows(curves.doubles, curves.width, first, curves.step), span)
                first += len(span)
        for i in range(n):
            out[i] = product[i] * table[base[i]]


@vector_kernel
def _pull(weights: Basis, slopes: Basis, rows: tuple[Array, Array, Array, Array], scaled: Reals) -> float:
    """Σ scaled × the logarithmic derivative. A response that is clipped at 0 has no slope, so 0 never divides."""
    total = 0.0
    for i in range(len(scaled)):
        response = _combine(weights, rows, i)
        share = scaled[i] * _combine(slopes, rows, i) / response
        total += share if response > 0 else 0.0
    return total


@kernel
def respond_adjoint(blocks: Many, memory: Memory) -> None:
    """Leaves the adjoints of the blocks' own slots at 0."""
    table, adjoint, scaled = memory
    for words in blocks:
        block = unpack(words, Block)
        base, n = block.base, len(block.base)
        seeds, product = adjoint[block.out :], table[block.out + n :]
        for i in range(n):
            seed, seeds[i] = seeds[i] * product[i], 0.0
            scaled[i] = seed * table[base[i]]
            if base[i]:
                adjoint[base[i]] += seed
        for item in block.curves:
            curves = unpack(item, Curves)
            row, weights, slopes = _basis(curves, table[curves.slot])
            first, total = row * curves.width, 0.0
            for k in range(0, len(curves.spans), 2):
                span = scaled[curves.spans[k] :][: curves.spans[k + 1]]
                if len(curves.singles):
                    total += _pull(weights, slopes, _rows(curves.singles, curves.width, first, curves.step), span)
                else:
                    total += _pull(weights, slopes, _rows(curves.doubles, curves.width, first, curves.step), span)
                first += len(span)
            adjoint[curves.slot] += total
