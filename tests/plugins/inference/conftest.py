import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def regions():
    """A binary instrument and treatment, whose effect is 1, 2 or 4 by region."""
    rng, n = np.random.default_rng(0), 3000
    region, u = rng.integers(3, size=n), rng.normal(size=n)
    offer = rng.random(n) < 0.3 + 0.2 * region
    frame = pd.DataFrame({"offer": offer, "region": np.array(list("abc"))[region]})
    frame["taken"] = (2 + 0.3 * region) * offer - 1 + u > 0
    return frame.assign(y=frame.taken * 2**region + region + u)
