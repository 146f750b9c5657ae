"""How much the prior of delta_cp matters, in numbers and in overlays: python compare_priors.py RUN FOLDER"""

import sys

import mach3py

chain = mach3py.open_chain(sys.argv[1])
fits = {"flat in δ": chain, "flat in sin δ": chain.reweight(flat_in="sin(delta_cp)")}

for label, fit in fits.items():
    print(f"{label}: P(sin δ < 0) = {fit.probability('sin_delta < 0')}, ESS {fit.convergence.ess:.0f}")

mach3py.plot(fits, sys.argv[2], only=["delta_cp", "jarlskog"], kinds=["posterior", "polar"])
