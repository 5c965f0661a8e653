"""Store the results of pyfixest and ivmodels, which the tests compare ours with.

Neither installs on Python 3.15, so this package imports nothing of nnpiv-core and runs on 3.14:

    python3.14 -m venv .venv-peers && .venv-peers/bin/pip install pyfixest ivmodels
    .venv-peers/bin/python -m tests.peers.make_results
"""

import json
from importlib.metadata import version
from itertools import product

import numpy as np
import pyfixest
from ivmodels.tests import anderson_rubin_test, inverse_anderson_rubin_test

from tests.peers import designs


def fit_pyfixest(firms, absorb, groups, weights):
    # pyfixest's count of nested effects changes with PYTHONHASHSEED if one has a cluster's name.
    copies = {f"by_{name}": firms[name] for name in groups}
    fitted = pyfixest.feols(
        f"y ~ x {'| ' * bool(absorb)}{'+'.join(absorb)} | d ~ z",
        firms.assign(**copies),
        vcov={"CRV1": "+".join(copies)} if groups else "hetero",
        weights=weights,
        demeaner=pyfixest.MapDemeaner(fixef_tol=1e-13),
    )
    return {
        "options": {"absorb": absorb, "groups": groups, "weights": weights},
        "estimates": fitted.coef()[["d", "x"]].tolist(),
        "std_errors": fitted.se()[["d", "x"]].tolist(),
    }


def run_anderson_rubin(seed, f_statistic):
    Z, T, Y = designs.draw_weak_instrument(seed, f_statistic)
    confidence_set = inverse_anderson_rubin_test(Z, T, Y, alpha=0.05)
    accepted = np.array([confidence_set(point) <= 0 for point in designs.AR_GRID.reshape(-1, 1)])
    return {
        "seed": seed,
        "f_statistic": f_statistic,
        "accepted": "".join(map(str, accepted.astype(int))),
        "p_value": float(anderson_rubin_test(Z, T, Y, np.zeros(1))[1]),
    }


def main():
    firms = designs.draw_firms()
    options = product(
        [[], ["firm"], ["firm", "year"]],
        [[], ["firm"], ["state"], ["year"], ["state", "year"]],
        [None, "w"],
    )
    results = {
        "versions": {name: version(name) for name in ("pyfixest", "ivmodels")},
        "pyfixest": [fit_pyfixest(firms, *option) for option in options],
        "ivmodels": [run_anderson_rubin(*case) for case in enumerate([400, 12, 2, 2, 1, 1, 0, 0])],
    }
    designs.RESULTS_PATH.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
