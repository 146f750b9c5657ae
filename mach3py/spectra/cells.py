"""Sums merged events into a spectrum, and the adjoint of that.

Events with equal factors and the same bin are one *entry*. Entries that also share their probability are one *row*:

    spectrum[bin] = Σ over rows of  table[probability] × table[factor] × Σ over entries of  weight × table[node]

When only oscillation parameters change, only the outer sum is redone.
"""

from typing import Annotated, NamedTuple

import numpy as np

from mach3py.compiled import fill, kernel
from mach3py.packing import Array, Indices, Reals

ENTRY = np.dtype([("row", "u4"), ("node", "u4"), ("weight", "f8")], align=True)
ROW = np.dtype([("bin", "u4"), ("factor", "u4"), ("probability", "u4")], align=True)


class Cells(NamedTuple):
    entries: Annotated[Array, ENTRY]
    squares: Reals  # Σw² of each entry
    rows: Annotated[Array, ROW]


class Products(NamedTuple):
    """table[out + i] = table[left[i]] × table[right[i]], in order."""

    left: Indices
    right: Indices
    out: int


class Mixtures(NamedTuple):
    """table[target[i]] += table[factor[i]] × table[source[i]], in order; a target's terms lie together."""

    target: Indices
    factor: Indices
    source: Indices


@kernel
def mix(mixtures: Mixtures, table: Reals) -> None:
    target, factor, source = mixtures
    total = 0.0
    for i in range(len(target)):
        total = (total if i and target[i] == target[i - 1] else 0.0) + table[factor[i]] * table[source[i]]
        table[target[i]] = total


@kernel
def mix_adjoint(mixtures: Mixtures, table: Reals, adjoint: Reals) -> None:
    target, factor, source = mixtures
    for step in range(len(target)):
        i = np.uint64(len(target) - 1 - step)
        adjoint[factor[i]] += adjoint[target[i]] * table[source[i]]
        adjoint[source[i]] += adjoint[target[i]] * table[factor[i]]


@kernel
def multiply(products: Products, table: Reals) -> None:
    left, right, out = products.left, products.right, table[products.out :]
    for i in range(len(left)):
        out[i] = table[left[i]] * table[right[i]]


@kernel
def multiply_adjoint(products: Products, table: Reals, adjoint: Reals) -> None:
    left, right, seeds = products.left, products.right, adjoint[products.out :]
    for step in range(len(left)):
        i = np.uint64(len(left) - 1 - step)
        a, b, seed = left[i], right[i], seeds[i]
        adjoint[a] += seed * table[b]
        adjoint[b] += seed * table[a]


@kernel
def sum_entries(cells: Cells, table: Reals, sums: Reals, square_sums: Reals) -> None:
    """The inner sums; those of Σw² too, unless `square_sums` is empty."""
    entries = cells.entries
    fill(sums, 0.0)
    for i in range(len(entries)):
        sums[entries[i].row] += entries[i].weight * table[entries[i].node]
    if len(square_sums):
        fill(square_sums, 0.0)
        for i in range(len(entries)):
            node = table[entries[i].node]
            square_sums[entries[i].row] += cells.squares[i] * node * node


@kernel
def sum_rows(rows: Array, table: Reals, sums: Reals, square_sums: Reals, spectrum: Reals, variance: Reals) -> None:
    fill(spectrum, 0.0)
    for i in range(len(rows)):
        spectrum[rows[i].bin] += table[rows[i].probability] * table[rows[i].factor] * sums[i]
    if len(square_sums):
        fill(variance, 0.0)
        for i in range(len(rows)):
            scale = table[rows[i].probability] * table[rows[i].factor]
            variance[rows[i].bin] += scale * scale * square_sums[i]


@kernel
def sums_adjoint(
    cells: Cells, table: Reals, sums: Reals, square_sums: Reals, seeds: Reals, square_seeds: Reals,
    adjoint: Reals, scratch: Reals,
) -> None:  # fmt: skip
    """From the adjoints of the spectrum and its variance to those of the nodes, factors and probabilities."""
    entries, rows, n = cells.entries, cells.rows, len(cells.rows)
    row_seeds, row_square_seeds = scratch[:n], scratch[n:]
    for i in range(n):
        row = rows[i]
        probability, factor = table[row.probability], table[row.factor]
        scale, scale_bar = probability * factor, seeds[row.bin] * sums[i]
        row_seeds[i] = seeds[row.bin] * scale
        if len(square_sums):
            scale_bar += 2 * square_seeds[row.bin] * scale * square_sums[i]
            row_square_seeds[i] = 2 * square_seeds[row.bin] * scale * scale
        if row.probability:  # slot 0 is the constant 1, and adding to it would make each row wait for the last
            adjoint[row.probability] += scale_bar * factor
        if row.factor:
            adjoint[row.factor] += scale_bar * probability
    for i in range(len(entries)):
        node, row = entries[i].node, entries[i].row
        node_bar = entries[i].weight * row_seeds[row]
        adjoint[node] += (
            node_bar + cells.squares[i] * table[node] * row_square_seeds[row] if len(square_sums) else node_bar
        )
