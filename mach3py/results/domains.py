"""The bounds of an expression: from those of its parameters, and from the conditions on the draws."""

import math
from collections.abc import Iterable, Mapping

from mach3py.config.expressions import Node, evaluate
from mach3py.formulas.intervals import limits
from mach3py.results.marginal import Domain


def bound_expression(tree: Node, domains: Mapping[str, Domain]) -> Domain:
    """Return bounds that `tree` cannot pass while its names stay in `domains`. They may be wider than its range."""
    ranges = {name: (domain.lower, domain.upper) for name, domain in domains.items()}
    cases = [ranges]
    if gapped := next((name for name, domain in domains.items() if domain.gap), None):
        domain = domains[gapped]
        cases = [ranges | {gapped: side} for side in ((domain.lower, -domain.gap), (domain.gap, domain.upper))]
    lowers, uppers = zip(*(limits(tree, case, _evaluate_constant) for case in cases), strict=True)
    return Domain(float(min(lowers)), float(max(uppers)))


def restrict_domain(domain: Domain, tree: Node, conditions: Iterable[Node]) -> Domain:
    """Return the `domain` of `tree` within those `conditions` that compare it with a number. A circle stays whole."""
    for condition in () if domain.periodic else conditions:
        if condition.op == "and":
            domain = restrict_domain(domain, tree, condition.args)
        elif condition.op in ("<", "<="):
            smaller, larger = condition.args
            if larger == tree and not smaller.names:
                domain = domain.intersect(Domain(_evaluate_constant(smaller), math.inf))
            elif smaller == tree and not larger.names:
                domain = domain.intersect(Domain(-math.inf, _evaluate_constant(larger)))
    return domain


def _evaluate_constant(tree: Node) -> float:
    return evaluate(tree, {}.__getitem__)
