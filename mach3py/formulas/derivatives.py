"""Symbolic derivatives, which make the interpreter its own adjoint."""

from collections.abc import Iterable

from mach3py.config.expressions import Node, chained, constant, parse, substitute

ZERO, ONE = constant(0), constant(1)

# The partial derivatives of f = op(a, b). An operation that is not listed is piecewise constant.
_RULES = {
    "+": ("1", "1"),
    "-": ("1", "-1"),
    "*": ("b", "a"),
    "/": ("1 / b", "-f / b"),
    "**": ("b * a ** (b - 1)", "f * log(where(a == 0, 1, a))"),
    "%": ("1", "-floor(a / b)"),
    "neg": ("-1",),
    "abs": ("sign(a)",),
    "sqrt": ("0.5 / f",),
    "exp": ("f",),
    "log": ("1 / a",),
    "log10": ("1 / (a * log(10))",),
    "tanh": ("1 - f * f",),
    "log_phi": ("exp(-a * a / 2 - f) * 0.3989422804014327",),
    "sin": ("cos(a)",),
    "cos": ("-sin(a)",),
    "tan": ("1 + f * f",),
    "asin": ("1 / sqrt(1 - a * a)",),
    "acos": ("-1 / sqrt(1 - a * a)",),
    "atan": ("1 / (1 + a * a)",),
    "atan2": ("b / (a * a + b * b)", "-a / (a * a + b * b)"),
}


def derivative(node: Node, variable: Node, held: Iterable[Node] = ()) -> Node:
    """d node / d variable, where `variable` is any subtree, and the other subtrees in `held` count as constants."""
    done = dict.fromkeys(held, ZERO) | {variable: ONE}

    def visit(part: Node) -> Node:
        if part not in done:
            done[part] = _chain_rule(part, [visit(arg) for arg in part.args]) if variable.names <= part.names else ZERO
        return done[part]

    return visit(node)


def _chain_rule(node: Node, slopes: list[Node]) -> Node:
    if all(slope == ZERO for slope in slopes):
        return ZERO
    if node.op == "where":  # chosen, not multiplied by 0: the other branch may be NaN
        return Node("where", node.args[0], *slopes[1:])
    if node.op in ("min", "max"):
        return Node("where", Node("==", node, node.args[0]), *slopes)
    if node.value is not None:
        terms = [(node.value.partial(node, i), slope) for i, slope in enumerate(slopes) if slope != ZERO]
        return chained("+", [partial if slope == ONE else Node("*", partial, slope) for partial, slope in terms])
    meanings = dict(zip("fab", (node, *node.args), strict=False))
    total = ZERO
    for rule, slope in zip(_RULES.get(node.op, ()), slopes, strict=False):
        if slope != ZERO:
            partial = substitute(parse(rule), meanings.__getitem__)
            term = slope if partial == ONE else partial if slope == ONE else Node("*", partial, slope)
            total = term if total == ZERO else Node("+", total, term)
    return total
