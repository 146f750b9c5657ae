"""dynesty or nautilus on the triangle fit, with a compiled likelihood. Run by evidence.py, in an environment of theirs.

Usage: nested_peers.py dynesty|nautilus ERROR SEED POINTS.npy DMS.csv. Prints ln Z, its error, the CPU seconds, and ln L
at the points, as JSON. The first two are null if it ran out of time. It does not import mach3py.
"""

import json
import math
import sys
import time

import numba
import numpy as np

MOST_SECONDS = 30
LOW = np.array([-1, 0, 0.201, 0.0254, 117, 0.001, 0.48, 0.001, 0.3, -3.92, 0.07])
HIGH = np.array([1, 1, 0.241, 0.0554, 217, 0.68, 1.88, 2.77, 2.3, 6.68, 0.87])


@numba.njit
def term(x, mean, sigma, half_width=0.0):
    if not half_width:
        return -0.5 * ((x - mean) / sigma) ** 2 - math.log(sigma * math.sqrt(2 * math.pi))
    near, far = (abs(x - mean) - half_width) / sigma / 2**0.5, (abs(x - mean) + half_width) / sigma / 2**0.5
    if near > 20:
        return -near * near - math.log(4 * half_width * near * math.sqrt(math.pi))
    return math.log((math.erfc(near) - math.erfc(far)) / (4 * half_width))


@numba.njit
def log_likelihood(p, grid, log_ratios):
    rho, eta, lam, vcb, mt, f, xi, bk, mc, eta1, eta3 = p
    rt2, xt, xc = (1 - rho) ** 2 + eta**2, (mt / 80.42) ** 2, (mc / 80.42) ** 2
    st = (4 * xt - 11 * xt**2 + xt**3) / (4 * (1 - xt) ** 2) - 3 * xt**3 * math.log(xt) / (2 * (1 - xt) ** 3)
    sct = xc * (math.log(xt / xc) - 3 * xt / (4 * (1 - xt)) - 3 * xt**2 * math.log(xt) / (4 * (1 - xt) ** 2))
    vub = vcb * lam / (1 - lam**2 / 2) * math.hypot(rho, eta)
    mixing = 1.16639e-5**2 * 80.42**2 / (6 * math.pi**2) * 0.55 / 6.58212e-13 * st * vcb**2 * f**2
    eps = 3.84e4 * bk * vcb**2 * lam**2 * eta * (-eta1 * xc + 0.574 * st * vcb**2 * (1 - rho) + eta3 * sct)
    return (
        term(2 * eta * (1 - rho) / rt2, 0.762, 0.064) + term(lam, 0.221, 0.002) + term(vcb, 0.0421, 0.0021)
        + term(vcb, 0.0404, 0.0007, 0.0008) + term(vub, 0.00325, 0.00029, 0.00055)
        + term(vub, 0.00409, 0.00046, 0.00036) + term(mixing * 5.2794 * lam**2 * rt2, 0.494, 0.007) + term(mt, 167, 5)
        + term(f, 0.23, 0.03, 0.015) + term(xi, 1.18, 0.03, 0.04) + term(bk, 0.87, 0.06, 0.13)
        + term(eps, 0.00228, 1.9e-5) + term(mc, 1.3, 0.1) + term(eta1, 1.38, 0.53) + term(eta3, 0.47, 0.04)
        + np.interp(mixing * 5.3696 * xi**2 * (1 - lam**2 / 2) ** 2, grid, log_ratios)
    )  # fmt: skip


@numba.njit
def in_unit_cube(points, grid, log_ratios):
    return np.array([log_likelihood(LOW + (HIGH - LOW) * point, grid, log_ratios) for point in points])


def run_nautilus(table, error, seed):
    """Its error is 1/√N_eff. It has a quarter of its default live points and networks, which makes it faster."""
    from nautilus import Sampler

    sampler = Sampler(
        lambda u: u, lambda u: in_unit_cube(u, *table), len(LOW), n_live=500, n_networks=1, vectorized=True, seed=seed
    )
    finished = sampler.run(n_eff=error**-2, discard_exploration=True, timeout=MOST_SECONDS)
    return (sampler.log_z, sampler.n_eff**-0.5) if finished else (None, None)


def run_dynesty(table, error, seed):
    """Its error falls as the root of the number of live points, and its time grows with that number."""
    from dynesty import NestedSampler

    sampler = NestedSampler(
        lambda p: log_likelihood(p, *table), lambda u: LOW + (HIGH - LOW) * u, len(LOW), nlive=500,
        rstate=np.random.default_rng(seed),
    )  # fmt: skip
    sampler.run_nested(dlogz=0.01, print_progress=False)
    return sampler.results.logz[-1], sampler.results.logzerr[-1]


if __name__ == "__main__":
    peer, error, seed, points, dms = sys.argv[1:]
    table = tuple(np.loadtxt(dms, delimiter=",", skiprows=2, usecols=(0, -1), unpack=True).copy())
    checks = [log_likelihood(point, *table) for point in np.load(points)]
    in_unit_cube(np.full((1, len(LOW)), 0.5), *table)
    __import__(peer)
    began = time.process_time()
    log_z, reached = {"nautilus": run_nautilus, "dynesty": run_dynesty}[peer](table, float(error), int(seed))
    print(json.dumps([log_z, reached, time.process_time() - began, checks]))
