"""Moves events between bins when shift parameters change, always starting from their nominal bins."""

from typing import Annotated, NamedTuple

import numpy as np

from mach3py.compiled import copy, fill, inline, kernel
from mach3py.formulas.interpreter import TILE, Memory, Tape, run_tile
from mach3py.packing import Array, Indices, Ints, Many, Reals, unpack
from mach3py.spectra.cells import Cells

MOVER = np.dtype([("entry", "u4"), ("bin", "u4"), ("weight", "f8"), ("square", "f8")], align=True)


class Coordinate(NamedTuple):
    """A shifted variable of the grid. The tape leaves a tile of its values at `slot`."""

    edges: Reals
    offsets: Ints
    home: Indices  # each mover's interval at the nominal
    slot: int


class Movers(NamedTuple):
    """The events that shifts reach, sorted by `radius`: how far, in `scales`, parameters can go without moving one."""

    events: Annotated[Array, MOVER]
    radius: Reals
    position: Ints  # in the grid, from the variables that are not shifted
    coordinates: Many
    tape: Tape
    bins: Indices  # of grid positions; the last is for those outside
    parameters: Ints
    nominal: Reals
    scales: Reals

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds of a step of half a scale in each parameter."""
        return float(np.searchsorted(self.radius, 0.5)) * (8 + 0.3 * len(self.tape.forward))


class Workspace(NamedTuple):
    """A thread's cells after migration, with room for an entry and a row per mover."""

    cells: Cells
    counts: Indices
    entry_spill: Indices  # the entry last made for events leaving each entry, downwards and upwards
    row_spill: Indices  # likewise for rows
    positions: Ints  # one tile
    moved: Indices  # two tiles


@inline
def _search(edges: Reals, x: float) -> int:
    """The last edge at or below x; 0 for NaN."""
    low, high = 0, len(edges) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if edges[middle] <= x else (low, middle)
    return low


@kernel
def _reach(movers: Movers, table: Reals) -> int:
    """How many movers may have left their bins."""
    distance = 0.0
    for k in range(len(movers.parameters)):
        distance = max(distance, abs(table[movers.parameters[k]] - movers.nominal[k]) / movers.scales[k])
    return _search(movers.radius, distance)


@kernel
def _add_offsets(coordinate: Coordinate, start: int, table: Reals, positions: Ints, scratch: Indices) -> None:
    """No branch depends on an event: those that have gone past the next interval are listed, and bisected together."""
    edges, home, values = coordinate.edges, coordinate.home[start:], table[coordinate.slot :]
    one, last, n_far = np.uint64(1), np.uint64(len(edges) - 2), np.uint64(0)
    far, found = scratch[:TILE], scratch[TILE:]
    for i in range(len(positions)):
        x, k = values[i], np.uint64(home[i])
        k = min(k + np.uint64(x >= edges[k + one]) - np.uint64(x < edges[k]), last)
        near = (edges[k] <= x) & (x < edges[k + one])
        positions[i] += coordinate.offsets[k] * near
        far[n_far], found[n_far] = i, 0
        n_far += np.uint64(not near)
    length = last + one
    while length > one and n_far:
        half = length >> one
        for j in range(n_far):
            found[j] += half * np.uint64(edges[found[j] + half] <= values[far[j]])
        length -= half
    for j in range(n_far):
        positions[far[j]] += coordinate.offsets[found[j]]


@kernel
def migrate(all_movers: Many, home: Cells, counts: Indices, work: Workspace, memory: Memory) -> tuple[int, int]:
    """Fill `work.cells`, whose nominal entries and rows are in place, and return how many it has of each.

    `counts` are those of the events in each nominal entry.
    """
    n_entries, n_rows, entries = len(home.entries), len(home.rows), work.cells.entries
    for i in range(n_entries):
        entries[i].weight = home.entries[i].weight
    copy(home.squares, work.cells.squares)
    copy(counts, work.counts)
    fill(work.entry_spill, 0)
    fill(work.row_spill, 0)
    for words in all_movers:
        n_entries, n_rows = _move(unpack(words, Movers), work, memory, n_entries, n_rows)
    return n_entries, n_rows


@inline
def _move(movers: Movers, work: Workspace, memory: Memory, n_entries: int, n_rows: int) -> tuple[int, int]:
    (entries, squares, rows), outside = work.cells, len(movers.bins) - 1
    reach = _reach(movers, memory.table)
    for start in range(0, reach, TILE):
        n = min(TILE, reach - start)
        events, positions = movers.events[start:], work.positions[:n]
        run_tile(movers.tape, movers.tape.forward, start, n, memory)
        copy(movers.position[start:][:n], positions)
        for words in movers.coordinates:
            _add_offsets(unpack(words, Coordinate), start, memory.table, positions, work.moved)
        n_moved = np.uint64(0)
        for i in range(n):
            positions[i] = movers.bins[np.uint64(min(positions[i], outside))]
            work.moved[n_moved] = i
            n_moved += np.uint64(positions[i] != events[i].bin)
        for i in work.moved[:n_moved]:
            source, weight, square, target = events[i].entry, events[i].weight, events[i].square, positions[i]
            work.counts[source] -= 1
            left = 1.0 * (work.counts[source] != 0)  # an emptied entry is exactly 0, not a rounding error
            entries[source].weight = (entries[source].weight - weight) * left
            squares[source] = (squares[source] - square) * left
            upwards = np.uint64(target > events[i].bin)
            spill = work.entry_spill[source + source + upwards]
            if not spill or rows[entries[spill].row].bin != target:
                old = entries[source].row
                row = work.row_spill[old + old + upwards]
                if not row or rows[row].bin != target:
                    row = work.row_spill[old + old + upwards] = np.uint32(n_rows)
                    rows[row].bin, rows[row].factor, rows[row].probability = (
                        target,
                        rows[old].factor,
                        rows[old].probability,
                    )
                    n_rows += 1
                spill = work.entry_spill[source + source + upwards] = np.uint32(n_entries)
                entries[spill].row, entries[spill].node = row, entries[source].node
                entries[spill].weight = squares[spill] = 0.0
                n_entries += 1
            entries[spill].weight += weight
            squares[spill] += square
    return n_entries, n_rows
