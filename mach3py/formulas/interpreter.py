"""Runs tapes, a tile of items at a time. One compiled interpreter serves every expression."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from mach3py.arrays import FAR
from mach3py.compiled import copy, dot, fill, kernel, view
from mach3py.packing import Array, Reals, record

TILE = 256

# In the order of their opcodes. Five move data, three read the tape's numbers, and two multiply by a slot;
# the rest are the operations of expressions.
MNEMONICS = (
    "fill", "load", "store", "emit", "pull", "lookup", "linear", "spread", "scale", "scale_add",
    "+", "-", "*", "/", "neg", "<", "<=", "==", "!=", "and", "or", "not", "where", "min", "max", "abs", "sqrt",
    "**", "%", "sign", "floor", "exp", "log", "log10", "tanh", "sin", "cos", "tan", "asin", "acos", "atan", "atan2",
    "log_phi",
)  # fmt: skip
(
    FILL, LOAD, STORE, EMIT, PULL, LOOKUP, LINEAR, SPREAD, SCALE, SCALE_ADD,
    ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATE, LESS, AT_MOST, EQUAL, UNEQUAL, AND, OR, NOT, WHERE, MIN, MAX, ABS, SQRT,
    POWER, MODULO, SIGN, FLOOR, EXP, LOG, LOG10, TANH, SIN, COS, TAN, ASIN, ACOS, ATAN, ATAN2,
    LOG_PHI,
) = range(len(MNEMONICS))  # fmt: skip

# `out` is a register. Operands a, b and c are registers or, if negative, the column ~a. `slot` is in the table.
# `first` and `count` give the instruction's share of the tape's numbers.
INSTRUCTION = record("op out a b c slot seed first count")
Code = Annotated[Array, INSTRUCTION]


class Tape(NamedTuple):
    """Expressions over `size` items: `forward` writes their values, `backward` passes their adjoints on."""

    forward: Code
    backward: Code
    columns: Reals  # by tile, then column, then item, so that a tile's are read in one stretch
    n_columns: int
    size: int
    numbers: Reals


class Memory(NamedTuple):
    """What kernels read and write. Every value of a model has a slot in `table`, and its adjoint the same slot."""

    table: Reals
    adjoint: Reals
    scratch: Reals


@kernel
def run(tape: Tape, code: Array, memory: Memory) -> None:
    for start in range(0, tape.size, TILE):
        run_tile(tape, code, start, min(TILE, tape.size - start), memory)


@view
def _operand(which: int, tape: Tape, start: int, registers: Reals) -> Reals:
    return registers[which * TILE :] if which >= 0 else tape.columns[start * tape.n_columns + ~which * TILE :]


@kernel
def run_tile(tape: Tape, code: Array, start: int, n: int, memory: Memory) -> None:
    """Run `code` on the `n` items from `start`, which begins a tile."""
    table, adjoint, registers = memory
    for step in code:
        op, out, a = step.op, registers[step.out * TILE :][:n], _operand(step.a, tape, start, registers)[:n]
        if op == FILL:
            fill(out, table[step.slot])
        elif op == LOAD:
            copy(table[step.slot + start :][:n], out)
        elif op <= EMIT:  # EMIT writes every tile to the same place
            copy(a, table[step.slot + (start if op == STORE else 0) :])
        elif op == PULL:
            adjoint[step.slot] += dot(a, adjoint[step.seed + start :])
        elif op == LOOKUP:
            _look_up(tape.numbers[step.first :][: step.count], a, out)
        elif op == LINEAR:
            fill(out, _combine(tape.numbers[step.first :][: step.count], table))
        elif op == SPREAD:
            _spread(tape.numbers[step.first :][: step.count], adjoint[step.seed], adjoint)
        elif op <= SCALE_ADD:
            _scale(op, out, table[step.slot], a, _operand(step.b, tape, start, registers))
        else:
            _operate(op, out, a, _operand(step.b, tape, start, registers), _operand(step.c, tape, start, registers))


@kernel
def _scale(op: int, out: Reals, factor: float, a: Reals, b: Reals) -> None:
    if op == SCALE:
        for i in range(len(out)):
            out[i] = factor * a[i]
    else:
        for i in range(len(out)):
            out[i] = factor * a[i] + b[i]


@kernel
def _look_up(rows: Reals, x: Reals, out: Reals) -> None:
    """`rows` are those of a `Curve`."""
    for i in range(len(out)):
        low, high = 0, len(rows) // 5
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if rows[5 * middle] <= x[i] else (low, middle)
        row = rows[5 * low :]
        t = x[i] - row[0]
        t = math.copysign(FAR, t) if abs(t) > FAR else t
        out[i] = row[1] + t * (row[2] + t * (row[3] + t * row[4]))


@kernel
def _combine(numbers: Reals, table: Reals) -> float:
    """`numbers` holds a constant, the multiples, and their slots."""
    value, n = numbers[0], len(numbers) // 2
    for k in range(1, n + 1):
        value += numbers[k] * table[np.uint32(numbers[n + k])]
    return value


@kernel
def _spread(numbers: Reals, seed: float, adjoint: Reals) -> None:
    n = len(numbers) // 2
    for k in range(1, n + 1):
        adjoint[np.uint32(numbers[n + k])] += numbers[k] * seed


@kernel
def _log_phi(x: float) -> float:
    if x > -30:
        tail = 0.5 * math.erfc(abs(x) / math.sqrt(2))
        return math.log1p(-tail) if x > 0 else math.log(tail)
    y = 1 / (x * x)
    return -x * x / 2 - math.log(-x * math.sqrt(2 * math.pi)) + math.log1p(-y * (1 - y * (3 - y * (15 - 105 * y))))


@kernel
def _operate(op: int, out: Reals, a: Reals, b: Reals, c: Reals) -> None:
    """Each cheap operation has a loop of its own, which vectorises."""
    n = len(out)
    if op == ADD:
        for i in range(n):
            out[i] = a[i] + b[i]
    elif op in (SUBTRACT, NEGATE):
        for i in range(n):
            out[i] = (a[i] if op == SUBTRACT else 0.0) - b[i]
    elif op == MULTIPLY:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif op == DIVIDE:
        for i in range(n):
            out[i] = a[i] / b[i]
    elif op == SQRT:
        for i in range(n):
            out[i] = math.sqrt(a[i])
    elif op <= UNEQUAL:
        for i in range(n):
            less, equal = a[i] < b[i], a[i] == b[i]
            out[i] = ((less & (op <= AT_MOST)) | (equal & (op != LESS))) ^ (op == UNEQUAL)
    elif op <= NOT:
        for i in range(n):
            left, right = a[i] != 0, b[i] != 0
            out[i] = ((left & right) | ((left | right) & (op == OR))) ^ (op == NOT)
    elif op == WHERE:
        for i in range(n):
            yes, no = b[i], c[i]
            out[i] = yes if a[i] != 0 else no
    elif op <= ABS:
        for i in range(n):
            first, second = a[i], -b[i] if op == ABS else b[i]
            out[i] = first if ((first < second) == (op == MIN) and second == second) or first != first else second
    else:
        for i in range(n):
            out[i] = _library(op, a[i], b[i])


@kernel
def _library(op: int, a: float, b: float) -> float:
    if op == POWER:
        return a**b
    if op == EXP:
        return math.exp(a)
    if op == LOG:
        return math.log(a)
    if op == LOG10:
        return math.log10(a)
    if op == LOG_PHI:
        return _log_phi(a)
    if op == MODULO:
        return a % b
    if op == SIGN:
        return np.sign(a)
    if op == FLOOR:
        return np.floor(a)
    if op == TANH:
        return math.tanh(a)
    if op == SIN:
        return math.sin(a)
    if op == COS:
        return math.cos(a)
    if op == TAN:
        return math.tan(a)
    if op == ASIN:
        return math.asin(a)
    if op == ACOS:
        return math.acos(a)
    return math.atan(a) if op == ATAN else math.atan2(a, b)
