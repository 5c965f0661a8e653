"""Draw the README's picture, as fit.png in the current directory."""

import numpy as np

from nnpiv_core import NPIV, plot_fit, simulate

sample = simulate.single("sin", n=5000)
model = NPIV(random_state=0).fit(*sample.data)

ax = plot_fit(model, *sample.data)
limits, order = ax.lines[0].get_xdata()[[0, -1]], np.argsort(sample.T_test[:, 0])
ax.plot(sample.T_test[order], sample.g_test[order], "k:", linewidth=1.8, label="truth")
ax.set(xlim=limits, ylim=(-2, 2), xlabel="treatment", ylabel="outcome")
ax.legend(frameon=False, loc="upper left")
ax.figure.set_size_inches(7, 4)
ax.figure.savefig("fit.png", dpi=130)
