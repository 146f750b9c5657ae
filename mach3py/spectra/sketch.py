"""A cheap approximation of samples with event-by-event responses. It guides trajectories, and is never a result.

Events of one block that share their bin and their other factors get their mean responses, and so merge.
"""

import numpy as np

from mach3py.packing import Array, joined
from mach3py.spectra.cells import ENTRY, Cells
from mach3py.spectra.contraction import Piece, entry_order
from mach3py.spectra.grouping import distinct
from mach3py.spectra.response_tables import items_in, spans_of
from mach3py.spectra.responses import Block, Curves
from mach3py.spectra.stages import WEIGHT

LEAST_COST = 5e5  # nanoseconds of an evaluation
LEAST_GAIN = 3


def sketches_of(pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """A sketch of every piece, by sample; or nothing, if too little would be gained."""

    def cost(samples: dict[str, list[Piece]]) -> float:
        return sum(piece.cost(WEIGHT) for own in samples.values() for piece in own)

    if cost(pieces) < LEAST_COST:
        return {}
    sketches = {name: list(map(_sketched, own)) for name, own in pieces.items()}
    return sketches if cost(pieces) > LEAST_GAIN * cost(sketches) else {}


def _sketched(piece: Piece) -> Piece:
    """It writes to the first of the piece's own slots, and so needs a table of its own."""
    if not piece.blocks:
        return piece
    entries, squares, rows = piece.cells
    node, row, blocks = entries["node"].copy(), entries["row"], []
    for block in piece.blocks:
        own = np.flatnonzero((block.out <= entries["node"]) & (entries["node"] < block.out + len(block.base)))
        own = own[np.argsort(entries["node"][own])]
        example, group = distinct([block.base, rows["bin"][row[own]]])
        example, group = distinct([example[group]])  # in the items' order, which keeps the spans long
        weights = abs(entries["weight"][own]) + 1e-300
        shares = weights / np.bincount(group, weights)[group]
        blocks.append(Block([_mean(curves, group, shares) for curves in block.curves], block.base[example], block.out))
        node[own] = block.out + group

    example, entry = distinct([row, node])
    order = entry_order(row[example], node[example], len(rows))
    example, entry = example[order], np.argsort(order)[entry]
    merged = np.empty(len(example), ENTRY)
    merged["row"], merged["node"], merged["weight"] = row[example], node[example], np.bincount(entry, entries["weight"])
    movers = [item._replace(events=item.events.copy()) for item in piece.movers]
    for item in movers:
        item.events["entry"] = entry[item.events["entry"]]
    counts = np.bincount(entry, piece.counts).astype(np.uint32) if movers else piece.counts
    return Piece(Cells(merged, np.bincount(entry, squares).astype(float), rows), counts, blocks, movers, piece.inputs)


def _mean(curves: Curves, group: Array, shares: Array) -> Curves:
    """The curves of the groups, given each item's group and its share in it."""
    items, n, rows = items_in(curves.spans), group.max() + 1, []
    group, shares = group[items], shares[items]
    kept = items_in(spans := spans_of(np.bincount(group, minlength=n) > 0))
    for k, row in enumerate(curves.singles.reshape(-1, curves.width)):
        flat = k % curves.step == 0  # 1 for a value, 0 for a slope
        rows.append(flat + np.bincount(group, shares * (row - flat), n)[kept])
    return curves._replace(spans=spans, width=len(kept), singles=joined(rows, np.float32))
