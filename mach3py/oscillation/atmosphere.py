"""Runs all paths through the Earth. It is an entry of its own, so that fits without the Earth never compile it."""

from typing import NamedTuple

from numba import types

from mach3py.compiled import entry
from mach3py.formulas.interpreter import Memory
from mach3py.oscillation.earth import Path, propagate, propagate_adjoint
from mach3py.oscillation.rotation import Rotation, rotate, rotate_adjoint
from mach3py.packing import WORDS, Ints, Many, unpack


class Atmosphere(NamedTuple):
    paths: Many
    rotations: Many
    memory: Memory


@entry(types.void(WORDS, types.boolean))
def through_earth(words: Ints, propagate_again: bool) -> None:
    paths, rotations, memory = unpack(words, Atmosphere)
    for k in range(len(paths) if propagate_again else 0):
        propagate(unpack(paths[k], Path), memory)
    for item in rotations:
        rotate(unpack(item, Rotation), memory.table)


@entry(types.void(WORDS))
def through_earth_adjoint(words: Ints) -> None:
    paths, rotations, memory = unpack(words, Atmosphere)
    for item in rotations:
        rotate_adjoint(unpack(item, Rotation), memory.table, memory.adjoint)
    for item in paths:
        propagate_adjoint(unpack(item, Path), memory)
