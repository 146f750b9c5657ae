"""What names and expressions mean in a chain, and their values. Blinding is enforced here."""

import math
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

import numpy as np

from mach3py.chains.stored import Stored
from mach3py.config import expressions
from mach3py.config.expressions import Node, evaluate, parse, quoted, substitute
from mach3py.errors import UserError, listing, unknown
from mach3py.results.builtins import DOMAINS, FORMULAS, PMNS, ROLES, SPELLINGS, SUMMARISED
from mach3py.results.domains import bound_expression
from mach3py.results.marginal import Domain
from mach3py.results.weights import Values

CACHED_BYTES = 400e6
CHUNK = 1 << 15  # draws at a time, so that an expression's parts stay in the CPU's cache


class Columns:
    """Reads columns when they are needed, and keeps the latest few."""

    def __init__(self, stored: Stored, unblind: bool) -> None:
        self._stored, self._header, self._names = stored, stored.header, dict.fromkeys(stored.header["names"])
        self.blind = frozenset(() if unblind else stored.header.get("blind", ()))
        self.fixed = {name for name, entry in stored.header["parameters"].items() if entry["fixed_at"] is not None}
        self.derived: dict[str, str] = stored.header.get("config", {}).get("derived", {})
        self._cache: dict[str, Values] = {}

    def canonical(self, name: str) -> str:
        """The chain's own name for a role or for another program's spelling."""
        if name not in self._names:
            name = SPELLINGS.get(name, name)
            name = self._header["aliases"].get(name, name)
        return name

    def role(self, name: str) -> str:
        """The standard name of an oscillation parameter; any other name as it is."""
        return next((role for role, own in self._header["aliases"].items() if own == name), name)

    def tree(self, expression: str) -> Node:
        """A name or an expression, in terms of stored columns."""
        if self.canonical(expression) in self._names:
            return self._meaning(expression)
        return substitute(parse(expression), self._meaning)

    def sources(self, expression: str) -> frozenset[str]:
        return self.tree(expression).names

    def shows(self, expression: str) -> bool:
        """The chain has all that it needs, and none of that is blind."""
        try:
            return not self.sources(expression) & self.blind
        except UserError:
            return False

    def varies(self, expression: str) -> bool:
        return self.shows(expression) and bool(self.sources(expression) - self.fixed)

    @property
    def splitting(self) -> str | None:
        """The stored parameter whose sign is the ordering, as an expression spells it."""
        found = [name for role in ("dm2_32", "dm2_31") if (name := self.canonical(role)) in self._names]
        found.sort(key=lambda name: name not in self._header["parameters"])
        return quoted(found[0]) if found else None

    def values(self, expression: str, rows: Values | None = None) -> Values:
        """At these rows of the chains end to end, or at all. The array may be shared, and must not be changed."""
        tree = self.tree(expression)
        if hidden := sorted(tree.names & self.blind):
            raise UserError(f"{listing(hidden)} is blind; when the analysis is final, open the chain with --unblind")
        columns = {name: self._column(name) for name in tree.names}
        if tree.op == "name":
            return columns[tree.value] if rows is None else columns[tree.value][rows]
        found = np.empty(math.prod(self._stored.shape) if rows is None else len(rows))
        for start in range(0, len(found), CHUNK):
            part = slice(start, start + CHUNK)
            chunk = {name: column[part if rows is None else rows[part]] for name, column in columns.items()}
            if isinstance(values := evaluate(tree, chunk.__getitem__), str):
                raise UserError(f"{expression} is text; quote a name with backticks")
            found[part] = values
        return found

    def function(self, tree: Node, name: str) -> Callable[[Values], Values]:
        """A tree as a function of one stored parameter, with fixed ones at their values."""
        parameters = self._header["parameters"]
        if others := sorted(tree.names - self.fixed - {name}):
            raise UserError(f"a prior of {name} cannot depend on {listing(others)}; write that as a constraint")
        return lambda x: evaluate(tree, lambda key: x if key == name else parameters[key]["fixed_at"]) + 0.0 * x

    def domain(self, expression: str) -> Domain:
        tree = self.tree(expression)
        if tree.op != "name":
            usual = Domain(-1, 1) if tree.op in ("sin", "cos") else Domain(0 if tree.op == "sqrt" else -math.inf)
            bounds = bound_expression(tree, {name: self.domain(quoted(name)) for name in sorted(tree.names)})
            return DOMAINS.get(self.canonical(expression), usual).intersect(bounds)
        if not (entry := self._header["parameters"].get(tree.value)):
            return self.domain(self.derived[tree.value]) if tree.value in self.derived else Domain()
        domain = Domain(entry["lower"], entry["upper"], entry["periodic"], entry["gap"] or 0.0)
        if self.role(tree.value) == "delta_cp" and not domain.periodic and domain.period > 2 * math.pi - 0.01:
            lower = domain.lower if domain.period < 2 * math.pi + 0.01 else -math.pi  # a phase, declared or not
            return Domain(lower, lower + 2 * math.pi, True)
        return domain

    def group(self, name: str) -> str:
        if name in PMNS:
            return "pmns"
        if self.role(name) in (*ROLES, *FORMULAS):
            return "oscillation"
        entry = self._header["parameters"].get(name)
        return (entry["group"] or "other") if entry else "derived"

    def everything(self) -> list[str]:
        """The stored names and the usual built-in ones, without any that are blind."""
        extra = [name for name in (*SUMMARISED, *PMNS) if self.canonical(name) not in self._names and self.varies(name)]
        return [name for name in self._names if name not in self.blind] + extra

    def select(self, patterns: Iterable[str] | str | None) -> list[str]:
        """What names, groups, patterns with * and expressions stand for; everything if there are none."""
        known, found = self.everything(), []
        for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
            if (name := self.canonical(pattern)) in self._names:
                found.append(name)
            elif matches := [name for name in known if self.group(name) == pattern or fnmatchcase(name, pattern)]:
                found += matches
            elif pattern.endswith("*") or pattern.startswith("*"):
                raise unknown("parameter", pattern, known)
            else:
                self.tree(pattern)
                found.append(pattern)
        return list(dict.fromkeys(found)) or known

    def _meaning(self, name: str, within: tuple[str, ...] = ()) -> Node:
        if (name := self.canonical(name)) in self._names:
            return expressions.name(name)
        if name in FORMULAS and name not in within:
            return substitute(parse(FORMULAS[name]), lambda inner: self._meaning(inner, (*within, name)))
        if within:
            raise UserError(
                f"{within[0]} needs {within[-1] if name in within else name}, which {self._stored.path} lacks"
            )
        raise unknown("parameter", name, [*self._names, *self._header["aliases"], *FORMULAS])

    def _column(self, name: str) -> Values:
        column = self._cache.pop(name) if name in self._cache else self._stored.read("posterior", name).ravel()
        while self._cache and (len(self._cache) >= 8 or (len(self._cache) + 1) * column.nbytes > CACHED_BYTES):
            del self._cache[next(iter(self._cache))]
        self._cache[name] = column
        return column
