"""The priors that a chain's header states: their densities, and the probabilities that they give."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from mach3py.chains.records import Record
from mach3py.config import expressions
from mach3py.config.expressions import Node, evaluate, quoted, substitute
from mach3py.errors import UserError, listing
from mach3py.formulas.curves import read
from mach3py.formulas.derivatives import derivative
from mach3py.parameters.quadrature import Quadrature
from mach3py.parameters.wording import prior_in_words
from mach3py.results.columns import Columns
from mach3py.results.marginal import Domain
from mach3py.results.weights import Estimate, Values

POINTS = 200_000  # of a quadrature, or of a sample from the prior
SPLITTINGS = 1e-8, 1e3  # eV²: the range in which a mass splitting's prior is integrated


class Priors:
    """A prior is flat, Gaussian, a `shape` or a given `density`, in the parameter or in the variable `of`."""

    def __init__(self, header: Record, columns: Columns) -> None:
        self._header, self._columns, self._entries = header, columns, header["parameters"]
        self._joint = list(header.get("joint_priors", {}).values())
        self.splitting = next(iter(columns.sources(columns.splitting))) if columns.splitting else None

    def log_density(self, name: str, x: Values) -> Values:
        """Up to a constant, and without correlations."""
        logs = self._log_shape(name, x)
        if name != self.splitting or self.normal in (None, 0, 1):
            return logs
        assert self.normal is not None
        shifts = np.log([self.normal, 1 - self.normal]) - self._log_sides
        return logs + np.where(x > 0, *shifts)

    def is_log_flat(self, expression: str) -> bool:
        """Return whether this is a parameter, or its magnitude, with a prior density proportional to 1/|x|."""
        tree = self._columns.tree(expression)
        tree = tree.args[0] if tree.op == "abs" else tree
        entry = self._entries.get(tree.value) if tree.op == "name" else None
        if not entry or entry["fixed_at"] is not None or not any(map(entry.get, ("shape", "of", "density"))):
            return False
        if entry["periodic"] or (entry["gap"] is None and entry["lower"] < 0):
            return False
        lower = entry["gap"] or max(entry["lower"], 0) or 1e-6 * min(entry["upper"], 1)
        values = np.geomspace(lower, min(entry["upper"], 1e12 * lower), 7)[1:-1]
        logs = self._log_shape(tree.value, values) + np.log(values)
        return bool(np.isfinite(logs).all() and np.ptp(logs) < 1e-4)

    def get_logarithm(self, expression: str) -> str | None:
        """Return the expression for log10 of a log-flat quantity, or of its magnitude; None for any other."""
        if not self.is_log_flat(expression):
            return None
        tree = self._columns.tree(expression)
        name = quoted(next(iter(tree.names)))
        return f"log10({name})" if self._entries[next(iter(tree.names))]["gap"] is None else f"log10(abs({name}))"

    def in_words(self, expression: str) -> str:
        """The priors of the first few free parameters behind a quantity."""
        names = self._columns.sources(expression)
        while derived := names & self._columns.derived.keys():
            names = (names - derived).union(*(self._columns.sources(self._columns.derived[name]) for name in derived))
        free = [name for name in self._header["free"] if name in names and name in self._entries]
        return listing((f"{name}: " * (name != expression) + prior_in_words(self._entries[name]) for name in free), 3)

    def log_coupling(self, values: Mapping[str, Values]) -> Values:
        """What the correlations of the original priors add to the log density of these parameters alone."""
        total, original = np.zeros(1), self._entries | self._header.get("original_priors", {})
        for record in (record for record in self._joint if values.keys() & record["names"]):
            free = [name for name in record["names"] if name not in self._columns.fixed]
            if missing := [name for name in free if name not in values]:
                raise UserError(
                    f"{listing(free)} share one prior, which is replaced whole; give {listing(missing)} a new one too"
                )
            x = np.broadcast_arrays(*(values.get(name, original[name]["fixed_at"]) for name in record["names"]))
            alone = Priors(
                self._header | {"parameters": original} | self._header.get("original_odds", {}), self._columns
            )
            total = (
                total + self._log_joint(record, np.array(x), alone) - sum(alone.log_density(n, values[n]) for n in free)
            )
        for block in self._header["correlations"].values():
            rows = {name: i for i, name in enumerate(block["names"]) if name in values or name in self._columns.fixed}
            if len(rows) > 1 and rows.keys() & values.keys():
                entries = {name: original[name] for name in rows}
                pulls = np.broadcast_arrays(*(_pull(e, values.get(name, e["fixed_at"])) for name, e in entries.items()))
                excess = np.linalg.inv(block["matrix"][np.ix_(*[list(rows.values())] * 2)]) - np.eye(len(rows))
                total = total - (pulls * (excess @ pulls)).sum(0) / 2
        return total

    def _log_joint(self, record: Record, x: Values, original: "Priors") -> Values:
        """A table knows nothing of the ordering's odds, and a mixture holds them."""
        logs = _joint_log_density(record, x)
        if "mixture" in record or self.splitting not in record["names"] or self.splitting in self._columns.fixed:
            return logs
        assert self.splitting
        splitting = x[record["names"].index(self.splitting)]
        return logs + original.log_density(self.splitting, splitting) - original._log_shape(self.splitting, splitting)

    @cached_property
    def normal(self) -> float | None:
        """The prior probability of the normal ordering."""
        if (stated := self._header["normal_ordering_prior"]) is not None or self.splitting not in self._entries:
            return stated
        if (fixed := self._entries[self.splitting]["fixed_at"]) is not None:
            return float(fixed > 0)
        return round(float(np.exp(self._log_sides[0] - np.logaddexp(*self._log_sides))), 12)

    def above(self, name: str, edge: float) -> float | None:
        """The prior probability that a parameter exceeds `edge`; None if its prior cannot be normalised."""
        if not (found := self.distribution(name)):
            return None
        return round(1 - float(np.interp(edge, *found)), 9)

    def odds(self, condition: str, against: str, given: Sequence[str] = ()) -> Estimate:
        """Of one condition against another, from a stratified sample of the prior."""
        trees = [self._of_parameters(self._columns.tree(text)) for text in (condition, against, *given)]
        names = {name for tree in trees for name in tree.names} - self._columns.fixed
        replaced = self._header.get("original_priors", {}).keys()
        if any(names & set(block["names"]) for block in self._header["correlations"].values()):
            names |= replaced
        for record in self._joint:
            if names & set(record["names"]):
                names |= set(record["names"]) - self._columns.fixed
        draws = self._sample(sorted(names))
        logs = self.log_coupling(draws) - self.log_coupling({name: draws[name] for name in names & replaced})
        met = [evaluate(tree, lambda key: draws.get(key, self._entries[key]["fixed_at"])) for tree in trees]
        weights = np.exp(logs - logs.max()) * np.ones(POINTS) * math.prod(met[2:])
        first, second = weights * met[0], weights * met[1]
        if not first.any() or not second.any():
            raise UserError(f"the prior makes '{condition}' or '{against}' too rare to measure; give the prior odds")
        spread = np.std(first / first.mean() - second / second.mean()) / math.sqrt(POINTS)
        ratio = float(first.sum() / second.sum())
        return Estimate(ratio, ratio * float(spread) if len(names) > 1 else 0.0)

    def _sample(self, names: Collection[str]) -> dict[str, Values]:
        rng, draws = np.random.default_rng(0), {}
        for name in names:
            if not (found := self.distribution(name)):
                raise UserError(
                    f"the prior of {name} cannot be normalised; give the prior odds, or bound it by reweighting"
                )
            draws[name] = rng.permutation(np.interp((np.arange(POINTS) + 0.5) / POINTS, found[1], found[0]))
        return draws

    def _of_parameters(self, tree: Node) -> Node:
        """With derived quantities written out."""
        derived = self._columns.derived
        if missing := [
            name for name in tree.names if name not in (*self._header["free"], *self._columns.fixed, *derived)
        ]:
            raise UserError(f"the chain states no prior of its own for {listing(missing)}; give the prior odds")
        return substitute(
            tree,
            lambda name: (
                self._of_parameters(self._columns.tree(derived[name])) if name in derived else expressions.name(name)
            ),
        )

    def _log_shape(self, name: str, x: Values) -> Values:
        entry, logs, variable = self._entries[name], np.zeros(x.shape), x
        with np.errstate(all="ignore"):
            if of := entry.get("of"):
                tree = self._columns.tree(of)
                variable = self._columns.function(tree, name)(x)
                logs += np.log(abs(self._columns.function(derivative(tree, expressions.name(name)), name)(x)))
            if entry["sigma"]:
                logs -= _pull(entry if not of else entry | {"periodic": False, "gap": None}, variable) ** 2 / 2
            if entry.get("shape"):
                logs += self._log_own(name, entry, x)
            if density := entry.get("density"):
                logs += np.log(self._columns.function(self._columns.tree(density), name)(x))
        inside = entry["periodic"] | ((x >= entry["lower"]) & (x <= entry["upper"]) & (abs(x) >= (entry["gap"] or 0)))
        return np.where(inside, logs, -np.inf)

    def _log_own(self, name: str, entry: Record, x: Values) -> Values:
        """Of a prior with a shape. One that is shared with others has only an approximate marginal."""
        if formula := entry["shape"].get("log_density"):
            return evaluate(read(formula), lambda _: x)
        for record in self._joint:
            if record["names"] == [name]:
                return _joint_log_density(record, x[None])
            if name in record["marginals"]:
                return np.log(np.interp(x if entry["gap"] is None else abs(x), *record["marginals"][name]))
        return np.zeros(x.shape)

    def _splitting_edges(self) -> list[Values]:
        """Of cells that cover the normal side, and the inverted one."""
        entry = self._entries[self.splitting]
        ranges = [(max(entry["lower"], 0), entry["upper"]), (max(-entry["upper"], 0), -entry["lower"])]
        ranges = [(max(low, entry["gap"] or 0, SPLITTINGS[0]), min(high, SPLITTINGS[1])) for low, high in ranges]
        sides = [np.geomspace(low, high, POINTS) if low < high else np.zeros(0) for low, high in ranges]
        return [sides[0], -sides[1][::-1]]

    @cached_property
    def _log_sides(self) -> Values:
        assert self.splitting
        masses = (self._log_shape(self.splitting, _middles(e)) + np.log(np.diff(e)) for e in self._splitting_edges())
        return np.array([np.logaddexp.reduce(logs) for logs in masses])

    def distribution(self, name: str) -> tuple[Values, Values] | None:
        """Points, and the prior probability below each."""
        if not (entry := self._entries.get(name)):
            return None
        low, high = self._columns.domain(quoted(name))[:2]
        if (shape := entry.get("shape")) and shape["width"] is None:
            return None
        if name == self.splitting:
            edges = np.unique(np.concatenate([[0.0], *self._splitting_edges()]))
        elif shape and shape.get("log_density"):
            found = Quadrature(partial(self._log_shape, name), low, high, shape["centre"], np.empty(0))
            return found.edges, found.below(found.edges)
        else:
            for record in self._joint if shape else ():
                if points := record["marginals"].get(name, [None])[0]:
                    low, high = (points[0], points[-1]) if entry["gap"] is None else (-points[-1], points[-1])
            if entry["sigma"] and not (entry.get("of") or entry["periodic"] or entry["gap"] is not None):
                centre = np.clip(entry["mean"], low, high)
                low, high = max(low, centre - 9 * entry["sigma"]), min(high, centre + 9 * entry["sigma"])
            elif self._columns.role(name).startswith("sin2_theta"):
                low, high = max(low, 0), min(high, 1)
            if not math.isfinite(high - low):
                return None
            edges = np.linspace(low, high, POINTS + 1)
        logs = self.log_density(name, _middles(edges)) + np.log(np.diff(edges))
        below = np.concatenate([[0], np.cumsum(np.exp(logs - logs.max()))])
        return edges, below / below[-1]


def _middles(edges: Values) -> Values:
    return (edges[1:] + edges[:-1]) / 2


def _pull(entry: Record, x: Values) -> Values:
    """The distance from a Gaussian prior's mean in its widths; the short way round a circle, or in |x|."""
    distance, half = (x if entry["gap"] is None else abs(x)) - entry["mean"], (entry["upper"] - entry["lower"]) / 2
    return Domain(-half, half, entry["periodic"]).wrap(distance) / entry["sigma"]


def _joint_log_density(record: Record, x: Values) -> Values:
    from mach3py.parameters.joint_priors import from_record  # it brings the config's specs, which are slow to import

    return from_record(record).log_density(x)
