"""Print pyfixest's best CPU seconds and peak GB on the panel in a `.npz` file, on one thread."""

import os
import resource
import sys
import time

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")

import numpy as np
import pandas as pd
import pyfixest


def time_fit(frame):
    start = time.process_time()
    pyfixest.feols("y ~ x | unit + year | d ~ z", frame, vcov={"CRV1": "unit"})
    return time.process_time() - start


if __name__ == "__main__":
    panel = pd.DataFrame(dict(np.load(sys.argv[1])))
    time_fit(panel[:500])
    seconds = min(time_fit(panel) for _ in range(2))
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
