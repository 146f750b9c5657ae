"""A figure of your own, from draws, weights and contours: python own_figure.py RUN FILE.png"""

import sys

from matplotlib.figure import Figure

import mach3py

chain = mach3py.open_chain(sys.argv[1])
x, y = "sin2_theta23", "sin2_2theta13"

figure = Figure(layout="constrained")
axes = figure.subplots()
axes.hist2d(chain[x], chain[y], bins=30, weights=chain.weights, cmap="Blues")
for outline in chain.region(x, y, 0.9).contours:
    axes.plot(*outline.T, color="black")
axes.set(xlabel=x, ylabel=y)
figure.savefig(sys.argv[2])
