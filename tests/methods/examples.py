"""What the tests of the worked examples share."""

import csv

import numpy as np

import mach3py
from mach3py.files import shipped


def example(name, changes=()):
    return mach3py.load(shipped(f"configs/methods/{name}.yaml"), changes)


def table(name):
    return np.genfromtxt(shipped(f"configs/methods/{name}.csv"), delimiter=",", skip_header=2)


def figures(chain, label, name):
    """Those that the tables of reference values can ask for."""
    found = {"mean": chain.mean(name).value, "sd": chain.sd(name).value}
    for level, low, high in (0.9, "q5", "q95"), (0.95, "q2.5", "q97.5"):
        found[low], found[high] = chain.interval(name, level, "central")[0]
    found["q90"] = chain.interval(name, 0.9, "upper")[0][1]
    return {f"{label}.{name}.{key}": value for key, value in found.items()}


def agree(reference, name, prefixes, found, slack=1):
    """Every reference value that begins with one of the prefixes has been found, within its tolerance."""
    with (reference / f"reference/methods/{name}-reference.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["quantity"].startswith(prefixes)]
    pulls = {row["quantity"]: (found[row["quantity"]] - float(row["value"])) / float(row["tolerance"]) for row in rows}
    assert pulls and not {key: pull for key, pull in pulls.items() if not abs(pull) <= slack}
