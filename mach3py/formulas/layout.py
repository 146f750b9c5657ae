"""Gives every value of a model its slot in one table, and compiles bound expressions to tapes over it.

In a bound expression a name is a parameter's slot (an int), an event column (a str), or a `Computed` column.
"""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from mach3py.config.expressions import Node, evaluate, rewrite
from mach3py.errors import UserError
from mach3py.formulas.derivatives import ZERO, derivative
from mach3py.formulas.interpreter import (
    EMIT,
    FILL,
    INSTRUCTION,
    LOAD,
    MNEMONICS,
    PULL,
    SCALE,
    SCALE_ADD,
    SPREAD,
    STORE,
    TILE,
    Tape,
)
from mach3py.packing import Array

UNIT = 0  # the slot that holds 1; the parameters follow it
Step = tuple[int, list[int], int, int, int, int]  # an instruction, with its operands in place of its registers


class Computed(NamedTuple):
    """A column that lives in the table, from this slot on."""

    slot: int


def parameters_in(node: Node) -> list[int]:
    return sorted(name for name in node.names if isinstance(name, int))


def columns_in(node: Node) -> list[str]:
    return sorted(name for name in node.names if isinstance(name, str))


def is_static(node: Node) -> bool:
    """It does not change with the parameters."""
    return all(isinstance(name, str) for name in node.names)


def is_scalar(node: Node) -> bool:
    """It is the same for all events."""
    return all(isinstance(name, int) for name in node.names)


def _numbers(values: Any) -> Any:
    if np.asarray(values).dtype.kind == "U":
        raise UserError(f"the text '{np.ravel(values)[0]}' meets a parameter; compare it with other text first")
    return values


class Layout:
    """Hands out slots, and notes which stages of the calculation each parameter feeds."""

    def __init__(self, parameters: int) -> None:
        self.size = 1 + parameters
        self.scratch = TILE
        self.stages = np.zeros(self.size, np.int64)
        self.constants = {1.0: UNIT}
        self._tidy: list[int] = []
        self._scalars: dict[Node, int] = {}
        self._differentiated: dict[Node, None] = {}

    def continued(self) -> "Layout":
        """A copy, which can hand out further slots."""
        other = copy(self)
        vars(other).update({key: copy(value) for key, value in vars(self).items()})
        return other

    def allocate(self, count: int, tidy: bool = False) -> int:
        """The first of `count` new slots. They are `tidy` if whatever reads their adjoints sets them back to 0."""
        self.size += count
        self._tidy += [self.size - count, self.size] * tidy
        return self.size - count

    @property
    def untidy(self) -> Array:
        """The beginnings and ends of the ranges whose adjoints must be cleared before each gradient."""
        return np.array([0, *self._tidy, self.size], np.int64)

    def need_scratch(self, count: int) -> None:
        self.scratch = max(self.scratch, count)

    def use(self, node: Node, stage: int) -> None:
        """Note that `stage` must run again when a parameter of `node` changes."""
        self.stages[parameters_in(node)] |= stage

    def scalar(self, node: Node, stage: int = 0, differentiate: bool = True) -> int:
        """The slot of an expression of parameters."""
        self.use(node, stage)
        if not node.names:
            if (value := float(_numbers(evaluate(node, float)))) not in self.constants:
                self.constants[value] = self.allocate(1)
            return self.constants[value]
        if not node.args:
            return node.value
        if node not in self._scalars:
            self._scalars[node] = self.allocate(1)
        if differentiate:
            self._differentiated[node] = None
        return self._scalars[node]

    def scalar_tape(self) -> Tape:
        """The tape that fills the slots given out by `scalar`; ask for it last."""
        writer = _Writer(self, None, 1)
        forward = writer.code((STORE, node, slot, 0) for node, slot in self._scalars.items())
        pulls = [
            (PULL, derivative(node, Node("name", value=slot)), slot, self._scalars[node])
            for node in self._differentiated
            for slot in parameters_in(node) * (node.op != "linear")
        ]
        spreads = [(SPREAD, node, 0, self._scalars[node]) for node in self._differentiated if node.op == "linear"]
        return writer.tape(forward, writer.code(pulls + spreads))

    def event_tape(self, node: Node, static: Callable[[Node], Array], size: int, out: int) -> Tape:
        """A tape that writes `node` for `size` items from slot `out`. `static` evaluates parts without parameters."""
        writer = _Writer(self, static, size)
        inputs: dict[Node, None] = {}
        rewrite(node, lambda part: inputs.setdefault(part) or part if part.names and is_scalar(part) else None)
        backward = writer.code((PULL, derivative(node, part, inputs), self.scalar(part), out) for part in inputs)
        return writer.tape(writer.code([(STORE, node, out, 0)]), backward)

    def tile_tape(self, outputs: list[tuple[Node, int]], static: Callable[[Node], Array], size: int) -> Tape:
        """A tape without derivatives, which writes only the current tile of each output to its slots."""
        writer = _Writer(self, static, size)
        return writer.tape(writer.code((EMIT, node, slot, 0) for node, slot in outputs), writer.code([]))


class _Writer:
    """Turns trees into instructions. Equal subtrees are computed once, and static ones become columns."""

    def __init__(self, layout: Layout, static: Callable[[Node], Array] | None, size: int) -> None:
        self._layout, self._static, self._size = layout, static, size
        self._columns: dict[Node, int] = {}
        self._numbers: list[float] = []
        self._places: dict[Node, tuple[int, int]] = {}

    def tape(self, forward: Array, backward: Array) -> Tape:
        whole, rest = divmod(self._size, TILE)
        columns = np.zeros((whole + bool(rest), len(self._columns), TILE))
        for k, node in enumerate(self._columns):
            assert self._static
            values = np.broadcast_to(_numbers(self._static(node)), self._size)
            columns[:whole, k] = values[: whole * TILE].reshape(whole, TILE)
            columns[whole:, k, :rest] = values[whole * TILE :]
        return Tape(forward, backward, columns.ravel(), len(self._columns), self._size, np.array(self._numbers, float))

    def code(self, results: Iterable[tuple[int, Node, int, int]]) -> Array:
        """Instructions for results given as (opcode, tree, slot, seed)."""
        steps: list[Step] = []  # operands are earlier steps, or ~column
        done: dict[Node, int] = {}

        def visit(node: Node) -> int:
            if node not in done:
                if node.names and is_static(node):
                    return ~self._columns.setdefault(node, len(self._columns))
                if is_scalar(node) and (self._static or not node.args or not node.names):
                    steps.append((FILL, [], self._layout.scalar(node, differentiate=False), 0, 0, 0))
                elif not node.args:
                    steps.append((LOAD, [], node.value.slot, 0, 0, 0))
                elif node.op == "**" and node.args[1].value == 2 and node.args[1].op == "constant":
                    return visit(Node("*", node.args[0], node.args[0]))
                elif fused := self._fused(node):
                    op, factor, others = fused
                    operands = [visit(other) for other in others]
                    steps.append((op, operands, self._layout.scalar(factor, differentiate=False), 0, 0, 0))
                else:
                    operands = [visit(arg) for arg in node.args if node.op != "linear"]
                    steps.append((MNEMONICS.index(node.op), operands, 0, 0, *self._place(node)))
                done[node] = len(steps) - 1
            return done[node]

        for op, node, slot, seed in results:
            if op == SPREAD:
                steps.append((op, [], slot, seed, *self._place(node)))
            elif op != PULL or node != ZERO:
                operand = visit(node)
                steps.append((op, [operand], slot, seed, 0, 0))
        return self._with_registers(steps)

    def _fused(self, node: Node) -> tuple[int, Node, list[Node]] | None:
        """(SCALE, s, [a]) for s × a, and (SCALE_ADD, s, [a, b]) for s × a + b, where s is the same for all items."""
        for first, second in (node.args, node.args[::-1]) if self._static and node.op in ("*", "+") else ():
            if node.op == "*" and is_scalar(first):
                return SCALE, first, [second]
            if (
                node.op == "+"
                and first.op == "*"
                and not (is_static(first) or is_scalar(first))
                and (scaled := self._fused(first))
            ):
                return SCALE_ADD, scaled[1], [*scaled[2], second]
        return None

    def _place(self, node: Node) -> tuple[int, int]:
        """Where the numbers of an operation begin, and how many there are."""
        if node.value is None:
            return 0, 0
        if node not in self._places:
            numbers = [*node.value.numbers.flat, *(arg.value for arg in node.args if node.op == "linear")]
            self._places[node] = len(self._numbers), len(numbers)
            self._numbers += numbers
        return self._places[node]

    def _with_registers(self, steps: list[Step]) -> Array:
        """A register is reused once its last reader has run, so that a tile stays in the first-level cache."""
        last_use = {operand: i for i, (_, operands, *_) in enumerate(steps) for operand in operands}
        registers: dict[int, int] = {}
        free: list[int] = []
        code: list[Any] = []
        for i, (op, operands, *rest) in enumerate(steps):
            registers[i] = free.pop() if free else len(registers)
            self._layout.need_scratch((registers[i] + 1) * TILE)
            read = [operand if operand < 0 else registers[operand] for operand in operands] or [0]
            code.append((op, registers[i], *(read + read[-1:] * 2)[:3], *rest))
            free += [registers.pop(step) for step in sorted({*operands, i}) if step >= 0 and last_use.get(step, i) == i]
        return np.array(code, INSTRUCTION)
