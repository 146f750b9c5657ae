"""dynesty or nautilus on a problem of mode_problems.py, with our compiled likelihood. It is run by modes.py.

Usage: mode_peers.py dynesty|nautilus PROBLEM. Prints P(inverted), NaN if time ran out, and the CPU seconds, as JSON.
"""

import json
import signal
import sys
import time
from contextlib import redirect_stdout

import numpy as np
from mode_problems import generate_problem, load_model
from scipy.special import ndtr, ndtri

from mach3py.model.evaluator import Evaluator
from mach3py.model.posterior import LIKELIHOOD, UNBOUNDED

TARGET_ESS = 1000
MAX_SECONDS = 40


def build_prior_transform(model):
    """Return the map from the unit cube to the `sampled` parameters, whose priors are flat or truncated Gaussians."""
    parameters = [model.parameters[name] for name in model.sampled]
    lower, upper, gaps, means, sigmas = np.array(
        [(p.lower, p.upper, p.gap or 0, p.mean or 0, p.sigma or 0) for p in parameters], float
    ).T
    gaussian = np.flatnonzero(sigmas)
    first, last = (ndtr((ends - means)[gaussian] / sigmas[gaussian]) for ends in (lower, upper))
    spans = np.where(sigmas, 0, upper - lower - 2 * gaps)

    def convert_unit_point(unit):
        values = lower + spans * unit + 2 * gaps * (unit > 0.5)
        values[gaussian] = means[gaussian] + sigmas[gaussian] * ndtri(first + (last - first) * unit[gaussian])
        return values

    return convert_unit_point


def run_dynesty(log_likelihood, transform, dimension, seed):
    from dynesty import NestedSampler

    sampler = NestedSampler(log_likelihood, transform, dimension, rstate=np.random.default_rng(seed))
    sampler.run_nested(print_progress=False)
    return sampler.results.samples, sampler.results.importance_weights()


def run_nautilus(log_likelihood, transform, dimension, seed):
    """It has a quarter of its default live points and networks, which makes it faster."""
    from nautilus import Sampler

    sampler = Sampler(transform, log_likelihood, dimension, n_live=500, n_networks=1, seed=seed)
    sampler.run(n_eff=TARGET_ESS)
    points, log_weights, _ = sampler.posterior()
    return points, np.exp(log_weights)


def raise_timeout(*_):
    raise TimeoutError


def main(peer, problem_seed):
    model = load_model(generate_problem(int(problem_seed)))
    evaluator = Evaluator(model.parameters, model.prepared, model.likelihood, model.sampled)

    def compute_log_likelihood(values):
        evaluator(values, UNBOUNDED)
        return max(evaluator.terms[LIKELIHOOD], -1e300)

    transform = build_prior_transform(model)
    compute_log_likelihood(transform(np.full(len(model.sampled), 0.7)))
    __import__(peer)
    began = time.process_time()
    run = {"dynesty": run_dynesty, "nautilus": run_nautilus}[peer]
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    try:
        points, weights = run(compute_log_likelihood, transform, len(model.sampled), int(problem_seed))
        probability = np.average(points[:, 0] < 0, weights=weights)
    except TimeoutError:
        probability = np.nan
    signal.setitimer(signal.ITIMER_PROF, 0)
    return probability, time.process_time() - began


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # dynesty prints when its likelihood raises
        result = main(*sys.argv[1:])
    print(json.dumps(result))
