"""The expression language: text to trees, and trees to numpy values. Nothing is ever executed as code."""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial, reduce
from typing import Any

import numpy as np

from mach3py.config.limits import MAX_DEPTH, MAX_LENGTH, MAX_OPERATIONS
from mach3py.errors import UserError, unknown


def _log_phi(x: Any) -> Any:
    from scipy.special import log_ndtr

    return log_ndtr(x)


OPERATIONS: dict[str, Any] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "%": np.mod, "neg": np.negative,
    "<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
    "where": np.where, "min": np.minimum, "max": np.maximum, "abs": np.abs, "sign": np.sign, "floor": np.floor,
    "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "log10": np.log10, "tanh": np.tanh, "log_phi": _log_phi,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
}  # fmt: skip
FUNCTIONS = {
    name: getattr(function, "nin", 3)
    for name, function in OPERATIONS.items()
    if name.isidentifier() and name not in ("neg", "and", "or", "not")
} | {"clip": 3, "log_phi": 1}
CONSTANTS = {"pi": math.pi, "inf": math.inf, "true": 1.0, "false": 0.0}
_TOO_DEEP = f"operations nest past the limit of {MAX_DEPTH}; group the terms of a long sum in brackets"
_ONLY_COMPARED = "text can only be compared with other text, by ==, != or in; write a name without quotes"
_LOGICAL = ("and", "or", "not")
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {ast.Gt: "<", ast.GtE: "<="}


class Node:
    """An operation on other nodes, or a leaf: `op` "name" or "constant", with a `value`. Equal trees are equal.

    An operation that is not among the `OPERATIONS` has the function that computes it as its `value`.
    """

    __slots__ = ("_hash", "args", "depth", "names", "op", "value")

    def __init__(self, op: str, *args: "Node", value: Any = None) -> None:
        self.op, self.args, self.value = op, args, value
        self.names: frozenset[Any] = frozenset([value] if op == "name" else ()).union(*(arg.names for arg in args))
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)
        self._hash = hash((op, args, value))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Built anew when unpickled: the hash of a text differs between processes."""
        return partial(Node, value=self.value), (self.op, *self.args)

    def __eq__(self, other: Any) -> bool:
        return (self.op, self.value, self.args) == (other.op, other.value, other.args)


def name(text: Any) -> Node:
    return Node("name", value=text)


def constant(value: float | str) -> Node:
    return Node("constant", value=value if isinstance(value, str) else float(value))


def quoted(text: str) -> str:
    """A name as an expression must spell it."""
    return text if text.isidentifier() and not keyword.iskeyword(text) else f"`{text}`"


def chained(op: str, nodes: list[Node]) -> Node:
    """`a op b op c ...`, as a balanced tree."""
    if len(nodes) <= 3:
        return reduce(lambda left, right: Node(op, left, right), nodes)
    return Node(op, chained(op, nodes[: len(nodes) // 2]), chained(op, nodes[len(nodes) // 2 :]))


@lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    """The tree of an expression. `^` is a power, and backticks quote names that are not identifiers."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"an expression has {len(text)} characters, and the limit is {MAX_LENGTH}; split it up")
    escaped: dict[str, str] = {}

    def escape(match: re.Match[str]) -> str:
        if match[0] == "#":  # Python would drop the rest, and with it any further lines
            raise UserError(f"in '{_start(text)}': an expression cannot hold a comment; move it outside")
        if match[0][0] != "`":
            return "**" if match[0] == "^" else match[0]
        escaped[key := f"__quoted{len(escaped)}"] = match[0][1:-1]
        return f" {key} "

    source = re.sub(
        r"""`[^`]+`|"[^"]*"|'[^']*'|[#^]""", escape, " ".join(text.replace("\xa0", " ").splitlines())
    ).strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            node = _convert(ast.parse(source, mode="eval").body, escaped, 0)
        check_size(*extent(node))
        if _is_text(node):
            raise UserError(_ONLY_COMPARED)
    except UserError as error:
        raise UserError(f"in '{_start(text)}': {error}") from None
    except (RecursionError, MemoryError):
        raise UserError(f"in '{_start(text)}': {_TOO_DEEP}") from None
    except (SyntaxError, ValueError, OverflowError):
        remedy = "write conditions as in: a > 1 and not (b == 2 or c)"
        raise UserError(f"'{_start(text)}' is not an expression; {remedy}") from None
    return node


def _is_text(node: Node) -> bool:
    """It is text, or computes with text."""
    if node.op in ("==", "!="):
        return any(_is_text(arg) for arg in node.args if arg.args)
    return (node.op == "constant" and isinstance(node.value, str)) or any(map(_is_text, node.args))


def _start(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def extent(node: Node, of_name: Callable[[Any], tuple[int, int]] = lambda _: (1, 1)) -> tuple[int, int]:
    """The number of nodes and of levels, if shared parts were written out, and names were as large as this."""
    known: dict[int, tuple[int, int]] = {}

    def visit(part: Node) -> tuple[int, int]:
        if id(part) not in known:
            sizes, depths = zip((0, 0), *map(visit, part.args), strict=True)
            known[id(part)] = of_name(part.value) if part.op == "name" else (1 + sum(sizes), 1 + max(depths))
        return known[id(part)]

    return visit(node)


def check_size(size: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UserError(_TOO_DEEP)
    if size > MAX_OPERATIONS:
        raise UserError(f"written out, this has more than the limit of {MAX_OPERATIONS:,} operations; use a plug-in")


def _convert(tree: ast.expr, escaped: Mapping[str, str], depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise UserError(_TOO_DEEP)

    @cache  # the middle of `a < b < c` is asked for twice
    def inner(child: ast.expr) -> Node:
        return _convert(child, escaped, depth + 1)

    match tree:
        case ast.Constant(value=int() | float() | str() as value):
            return constant(value)
        case ast.Name(id=word):
            return constant(CONSTANTS[word]) if word in CONSTANTS else name(escaped.get(word, word))
        case ast.Attribute(value=base, attr=member) if (owner := inner(base)).op == "name":
            return name(f"{owner.value}.{member}")
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return Node(_ARITHMETIC[type(op)], inner(left), inner(right))
        case ast.UnaryOp(ast.UAdd(), operand):
            return inner(operand)
        case ast.UnaryOp(ast.USub() | ast.Not() as op, operand):
            return Node("not" if isinstance(op, ast.Not) else "neg", inner(operand))
        case ast.BoolOp(op, values):
            return chained("and" if isinstance(op, ast.And) else "or", [inner(value) for value in values])
        case ast.IfExp(test, body, other):
            return Node("where", inner(test), inner(body), inner(other))
        case ast.Compare(left, ops, rights):
            pairs = zip([left, *rights], ops, rights, strict=False)
            return chained("and", [_comparison(inner(a), op, b, inner) for a, op, b in pairs])
        case ast.Call(ast.Name(id=function), args, []):
            return _call(function, [inner(arg) for arg in args])
    raise UserError(
        f"'{_start(ast.unparse(tree))}' is not allowed; use arithmetic, comparisons, and, or, not, in, functions"
    )


def _comparison(left: Node, op: ast.cmpop, right: ast.expr, convert: Callable[[ast.expr], Node]) -> Node:
    if isinstance(op, ast.In | ast.NotIn):
        members = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
        found = chained("or", [Node("==", left, convert(member)) for member in members] or [constant(0)])
        return found if isinstance(op, ast.In) else Node("not", found)
    if type(op) in _MIRRORED:
        return Node(_MIRRORED[type(op)], convert(right), left)
    if type(op) not in _COMPARISONS:
        raise UserError("compare with == or !=")
    return Node(_COMPARISONS[type(op)], left, convert(right))


def _call(function: str, args: list[Node]) -> Node:
    function = re.sub("^arc", "a", function)
    if function not in FUNCTIONS:
        raise unknown("function", function, FUNCTIONS)
    if len(args) != FUNCTIONS[function]:
        raise UserError(f"{function} takes {FUNCTIONS[function]} argument(s), not {len(args)}")
    return Node("min", Node("max", *args[:2]), args[2]) if function == "clip" else Node(function, *args)


def rewrite(node: Node, replace: Callable[[Node], Node | None]) -> Node:
    """The tree with each outermost node for which `replace` returns a node replaced."""
    done: dict[Node, Node] = {}

    def visit(part: Node) -> Node:
        if part not in done:
            done[part] = replace(part) or Node(part.op, *map(visit, part.args), value=part.value)
        return done[part]

    result = visit(node)
    if result.depth > MAX_DEPTH:
        raise UserError(f"with its names written out, the expression nests more than {MAX_DEPTH} operations")
    return result


def substitute(node: Node, meaning: Callable[[str], Node]) -> Node:
    """The tree with every name replaced by its meaning, which is a number."""

    def replace(part: Node) -> Node | None:
        if part.op == "constant" and _is_text(part):
            raise UserError(_ONLY_COMPARED)
        return meaning(part.value) if part.op == "name" else None

    return rewrite(node, replace)


def evaluate(node: Node, lookup: Callable[[Any], Any], known: dict[Node, Any] | None = None) -> Any:
    """The value of a tree, broadcast over whatever `lookup` returns. `known` remembers subtrees between calls."""
    known = {} if known is None else known
    if not node.args:
        return lookup(node.value) if node.op == "name" else node.value
    if node not in known:
        args = [np.asarray(evaluate(arg, lookup, known)) for arg in node.args]
        texts = sum(arg.dtype.kind == "U" for arg in args)
        if texts and (texts == 1 or node.op not in ("==", "!=")):
            raise UserError(_ONLY_COMPARED)
        if not texts and node.op not in _LOGICAL:
            args = [arg.astype(float, copy=False) for arg in args]
        with np.errstate(all="ignore"):
            known[node] = OPERATIONS.get(node.op, node.value)(*args)
    return known[node]
