"""Draws the tutorial's picture from the file that examples/closure writes.

mpirun -np 2 build/examples/closure flow.txt
python3 maint/plot_closure.py flow.txt docs/closure.svg
"""

import sys

import matplotlib
import numpy
from matplotlib.figure import Figure

x, fine, plain, closed = numpy.loadtxt(sys.argv[1], unpack=True)
cell_centres = [values.reshape(32, -1).mean(axis=1) for values in (x, plain, closed)]
figure = Figure(figsize=(8, 3), layout="constrained")
axes = figure.subplots()
axes.plot(x, fine, color="black", lw=1, label="fine, 512 cells")
axes.plot(
    cell_centres[0],
    cell_centres[1],
    "o--",
    color="#8c96a0",
    ms=3,
    lw=1,
    label="coarse, 32 cells",
)
axes.plot(
    cell_centres[0],
    cell_centres[2],
    "o",
    color="#c2571a",
    ms=5,
    label="coarse, with the closure",
)
axes.set(xlabel="x", ylabel="u")
axes.legend(frameon=False)
axes.spines[["top", "right"]].set_visible(False)
with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sherd"}):
    figure.savefig(sys.argv[2], metadata={"Date": None})
