"""Draws the picture of the tutorial's second part from the file that examples/unrolled writes.

python3 examples/unet.py closure && mpirun -np 2 build/examples/unrolled closure 400 errors.txt
python3 maint/plot_unrolled.py errors.txt docs/unrolled.svg
"""

import sys

import matplotlib
import numpy
from matplotlib.figure import Figure

step, plain, closed = numpy.loadtxt(sys.argv[1], unpack=True)
figure = Figure(figsize=(8, 3), layout="constrained")
axes = figure.subplots()
axes.plot(step, plain, "--", color="#8c96a0", label="without the closure")
axes.plot(step, closed, color="#c2571a", label="with the U-Net")
axes.set(xlabel="solver steps", ylabel="RMS error", xlim=(0, step[-1]), ylim=(0, None))
axes.legend(frameon=False)
axes.spines[["top", "right"]].set_visible(False)
with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sherd"}):
    figure.savefig(sys.argv[2], metadata={"Date": None})
