"""Chooses the order in which the factors of all cells are multiplied, so that common products are made once."""

from collections.abc import Mapping
from functools import cache
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from mach3py.formulas.layout import UNIT, Layout
from mach3py.packing import Array, Indices, joined
from mach3py.spectra.cells import ENTRY, ROW, Cells, Products
from mach3py.spectra.grouping import count_distinct, distinct
from mach3py.spectra.merging import Merged, joined_layers
from mach3py.spectra.migration import Movers
from mach3py.spectra.responses import Block
from mach3py.spectra.stages import SHIFT, WEIGHT

PROBE = 1 << 16  # about this many cells are enough to compare two orders
WORTH_THREADS = 1e6  # nanoseconds of an evaluation; waking a thread takes about 50,000
LANES, LANE = 16, 32


class Piece(NamedTuple):
    """Some of a sample's events: the share of work that one thread takes."""

    cells: Cells
    counts: Indices  # of the events in each entry
    blocks: list[Block]
    movers: list[Movers]
    inputs: Indices  # the slots of others that it reads; listed only in models large enough for threads

    def cost(self, stale: int) -> float:
        """Roughly the nanoseconds that these stages take."""
        total = 2.0 * len(self.cells.rows) + (len(self.cells.entries) if stale & (SHIFT | WEIGHT) else 0)
        if stale & WEIGHT:
            total += sum(block.cost for block in self.blocks)
        if stale & SHIFT:
            total += len(self.counts) + sum(movers.cost for movers in self.movers)
        return total


def contract(merged: Mapping[str, list[Merged]], layout: Layout) -> tuple[Products, dict[str, list[Piece]]]:
    """Greedily join two layers into products, or fold a layer into the rows, whichever adds the least work."""
    samples = [piece for pieces in merged.values() for piece in pieces]
    layers = dict(enumerate(layer.astype(np.int64) for layer in joined_layers(samples)))
    depth = len(layers)
    owner = joined((np.full(len(sample.bin), i) for i, sample in enumerate(samples)), np.int64)
    bins, probability = (joined((getattr(s, key) for s in samples), np.int64) for key in ("bin", "probability"))
    row, factor = distinct([owner, probability, bins])[1], np.full(len(bins), UNIT)
    lefts, rights, first = [], [], layout.size
    probe = slice(None, None, max(1, len(bins) // PROBE))

    def product(left: Array, right: Array) -> Array:
        both = (left != UNIT) & (right != UNIT)
        example, kind = distinct([left[both], right[both]])
        result = np.maximum(left, right)
        result[both] = layout.allocate(len(example)) + kind
        order = _interleaved(len(example))
        result[both] += np.argsort(order)[kind] - kind
        lefts.append(left[both][example[order]])
        rights.append(right[both][example[order]])
        return result

    @cache
    def kinds(*keys: int) -> int:
        return count_distinct([layers[key][probe] for key in keys])

    while len(layers) > 1:
        rows_now = count_distinct([row[probe]])
        costs = {(a, b): 2 * kinds(a, b) - max(kinds(a), kinds(b)) for a, b in combinations(layers, 2)}
        for a, layer in layers.items():  # a row costs about as much as three products
            more_rows = count_distinct([row[probe], layer[probe]]) - rows_now
            costs[a, -1] = 3 * more_rows + (count_distinct([factor[probe], layer[probe]]) if factor.any() else 0)
        a, b = min(costs, key=costs.__getitem__)
        if b < 0:
            row, factor = distinct([row, layers[a]])[1], product(factor, layers.pop(a))
        else:
            layers[depth] = product(layers.pop(a), layers.pop(b))
            depth += 1
    node = layers.popitem()[1] if layers else np.full(len(bins), UNIT)
    cuts = np.cumsum([len(sample.bin) for sample in samples])
    made = list(map(_piece, samples, *(np.split(column, cuts) for column in (row, factor, node))))
    worth_threads = len(made) > 1 and sum(piece.cost(WEIGHT) for piece in made) > WORTH_THREADS
    in_order = map(_with_inputs, made) if worth_threads else iter(made)
    pieces = {name: list(islice(in_order, len(own))) for name, own in merged.items()}
    return Products(joined(lefts, np.uint32), joined(rights, np.uint32), first), pieces


def _interleaved(n: int) -> Array:
    """An order that stays local but parts neighbours, which often add to one place and would wait for each other."""
    tile = LANES * LANE
    order = np.arange(-(-n // tile) * tile).reshape(-1, LANES, LANE).transpose(0, 2, 1).ravel()
    return order[order < n]


def entry_order(row: Array, node: Array, n_rows: int) -> Array:
    """An order of entries that goes through the larger of the two tables in sequence."""
    return np.lexsort((row, node) if count_distinct([node]) > n_rows else (node, row))[_interleaved(len(node))]


def _piece(sample: Merged, row: Array, factor: Array, node: Array) -> Piece:
    """A sample's entries and rows. Its response blocks and movers are pointed at them."""
    own = np.flatnonzero(sample.own_slot)
    own = own[np.argsort(sample.own_slot[own])]
    for block, cells in zip(
        sample.blocks, np.split(own, np.cumsum([len(b.base) for b in sample.blocks])), strict=False
    ):
        block.base[:] = node[cells]
    node[own] = sample.own_slot[own]

    example, row = distinct([row])
    row_order = _interleaved(len(example))
    rows = np.empty(len(example), ROW)
    for key, column in ("bin", sample.bin), ("factor", factor), ("probability", sample.probability):
        rows[key] = column[example[row_order]]
    row = np.argsort(row_order)[row]

    order = entry_order(row, node, len(rows))
    entries = np.empty(len(node), ENTRY)
    entries["row"], entries["node"], entries["weight"] = row[order], node[order], sample.weight[order]
    entry_of = np.argsort(order) if sample.movers else order
    for movers in sample.movers:
        movers.events["entry"] = entry_of[movers.events["entry"]]
    counts = sample.count[order if sample.movers else []].astype(np.uint32)
    return Piece(
        Cells(entries, sample.square[order], rows), counts, sample.blocks, sample.movers, np.empty(0, np.uint32)
    )


def _with_inputs(piece: Piece) -> Piece:
    (entries, _, rows), blocks = piece.cells, piece.blocks
    own = joined((block.out + np.arange(len(block.base)) for block in blocks), np.uint32)
    read = [np.setdiff1d(entries["node"], own), rows["factor"], rows["probability"], *(block.base for block in blocks)]
    parameters = [curves.slot for block in blocks for curves in block.curves]
    return piece._replace(inputs=np.unique(joined([*read, parameters], np.uint32)))
