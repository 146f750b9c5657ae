"""Draws a DeepCore fit's 90% credible region over the published 90% confidence region.

Usage: deepcore_contour.py RUN PUBLISHED.dat OUT.png, where the file has a header, then sin²θ23 and Δm²32 in 1e-3 eV².
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import mach3py

run, published, output = sys.argv[1:]
region = mach3py.open_chain(run).region("sin2_theta23", "dm2_32", 0.9)

figure, axes = plt.subplots(figsize=(5.5, 4), layout="constrained")
for k, line in enumerate(region.contours):
    x, y = np.transpose(line)
    axes.fill(x, 1e3 * y, facecolor="#0072B233", edgecolor="#0072B2", label="_" * k + "mach3py, 90% credible")
axes.plot(*np.loadtxt(published, skiprows=1).T, "--", color="#D55E00", label="IceCube, PRL 120, 071801, 90% confidence")
axes.set(
    xlabel=r"$\sin^2\theta_{23}$", ylabel=r"$\Delta m^2_{32}$ [$10^{-3}$ eV$^2$]", xlim=(0.3, 0.72), ylim=(1.9, 2.9)
)
axes.set_title("IceCube DeepCore, three years of data")
axes.legend(frameon=False, loc="upper left")
figure.savefig(output, dpi=110)
