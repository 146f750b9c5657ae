"""Intervals, odds and a region of a fit: python intervals.py RUN"""

import sys

import mach3py

chain = mach3py.open_chain(sys.argv[1])

print("P(normal ordering) =", chain.probability("dm2_32 > 0"))
print("Bayes factor for the upper octant =", chain.bayes_factor("sin2_theta23 > 0.5"))
for ordering, given in chain.by_ordering().items():
    print(f"90% interval of delta_cp, given the {ordering} ordering:", given.interval("delta_cp", 0.9))

jarlskog = chain.interval("jarlskog", "2sigma")
print(f"2σ interval of the Jarlskog invariant: {jarlskog}, which {'holds' if 0 in jarlskog else 'excludes'} 0")

region = chain.region("sin2_theta23", "abs(dm2_32)", 0.9)
print(f"90% region: {len(region.contours)} outline(s), with the area {region.area}")
