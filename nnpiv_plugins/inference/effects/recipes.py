"""Each design as moment conditions, for a treatment D, covariates X and an outcome Y."""

from dataclasses import replace
from typing import Any, Unpack

from nnpiv_core.plugin import as_column_list, check_choice
from nnpiv_plugins.inference.effects.roles import Columns, Options, Roles
from nnpiv_plugins.inference.results import Inference
from nnpiv_plugins.inference.targets import Contrast, Dose, DoseResponse


def proximal(
    frame: Any,
    outcome: str,
    treatment: str,
    treatment_proxies: Columns,
    outcome_proxies: Columns,
    doses: Any = None,
    **options: Unpack[Options],
) -> Inference:
    """`E[Y(d)] = E[g(d, W, X)]`, where `E[Y - g(D, W, X) | D, Z, X] = 0` (Miao et al., 2018).

    Z and W are proxies of an unobserved confounder. The result is `"effect"`, or one for each dose.

    Args:
        frame: The data.
        outcome: Y.
        treatment: D. It must be binary, unless there are `doses`.
        treatment_proxies: Z, which has no effect of its own on the outcome or on W.
        outcome_proxies: W, on which the treatment has no effect.
        doses: The values of a continuous treatment at which to find the mean outcome.
        **options: See `Options`.
    """
    proxies = {"treatment_proxies": treatment_proxies, "outcome_proxies": outcome_proxies}
    roles = Roles(frame, options, outcome=outcome, treatment=treatment, **proxies)
    if doses is None:
        roles.recode_binary("treatment", advice="For a continuous one, give doses.")
        target: Any = {"effect": Contrast(roles.get_column("treatment"), 0, 1)}
    else:
        target = DoseResponse(roles.get_column("treatment"), doses)
    return roles.estimate_one_stage(target, "treatment", proxied=True)


def mediation(
    frame: Any,
    outcome: str,
    treatment: str,
    mediators: Columns,
    treatment_proxies: Columns = (),
    outcome_proxies: Columns = (),
    **options: Unpack[Options],
) -> Inference:
    """`E[Y(1, M(d))] = E[h(d, X)]`, where `h = E[g | D, X]` and `g = E[Y | D = 1, M, X]`.

    The result has `"direct"`, `Y(1, M(0)) - Y(0, M(0))`; `"indirect"`, `Y(1, M(1)) - Y(1, M(0))`;
    and their sum, `"total"`. The covariates must account for all confounding of the treatment and
    of the mediators. With proxies, as in `proximal`, one confounder may be unobserved.

    Args:
        frame: The data.
        outcome: Y.
        treatment: D, which must be binary.
        mediators: M.
        treatment_proxies: Added to the instruments of g and h.
        outcome_proxies: Added to the inputs. Give both kinds, or neither.
        **options: See `Options`.
    """
    proxies = {"treatment_proxies": treatment_proxies, "outcome_proxies": outcome_proxies}
    proxied = any(map(as_column_list, proxies.values()))
    columns = {"outcome": outcome, "treatment": treatment, "mediators": mediators}
    roles = Roles(frame, options, **columns, **(proxies if proxied else {}))
    treated = roles.recode_binary("treatment")
    contrast = Contrast(roles.get_column("treatment"))
    indirect = roles.estimate_nested(
        {"indirect": contrast}, ["mediators"], ["treatment"], treated, proxied=proxied
    )
    total = roles.estimate_one_stage({"total": contrast}, "treatment", proxied=proxied)
    labels = tuple(label.replace_target("direct") for label in total.labels)
    return Inference.join([replace(total - indirect, labels=labels), indirect, total])


def long_term(
    frame: Any,
    outcome: str,
    treatment: str,
    surrogates: Columns,
    experiment: str,
    assume: str = "surrogacy",
    population: str = "all",
    **options: Unpack[Options],
) -> Inference:
    """`E[h(1, X) - h(0, X)]`, where `h = E[g | D, X]` in an experiment where Y is unobserved.

    g is the regression of Y on the surrogates S and on X, in an observational sample. The result is
    `"effect"`.

    Args:
        frame: Both samples, concatenated by row.
        outcome: Y, which may be missing in the experiment.
        treatment: D, which must be binary.
        surrogates: S: short-term outcomes that both samples have.
        experiment: A column that is 1 or true in the experiment.
        assume: `"surrogacy"`, that D affects Y only through S. Then D may be missing outside the
            experiment. Or `"latent_unconfounded"`, that S reflects every confounder of D there
            (Athey, Chetty and Imbens). Then D is an input of g too.
        population: Whose covariates to average over: `"all"`, `"experiment"` or `"observational"`.
        **options: See `Options`.
    """
    check_choice("assume", assume, ("surrogacy", "latent_unconfounded"))
    check_choice("population", population, ("all", "experiment", "observational"))
    columns = {"outcome": outcome, "treatment": treatment, "surrogates": surrogates}
    roles = Roles(frame, options, **columns, experiment=experiment)
    in_experiment = roles.read_indicator("experiment")
    roles.recode_binary("treatment", required=in_experiment | (assume != "surrogacy"))
    inputs = ["surrogates"] if assume == "surrogacy" else ["treatment", "surrogates"]
    rows = {"all": None, "experiment": in_experiment, "observational": ~in_experiment}[population]
    target = {"effect": Contrast(roles.get_column("treatment"), 0, 1)}
    subsets = ~in_experiment, in_experiment
    return roles.estimate_nested(target, inputs, ["treatment"], *subsets, population=rows)


def two_period(
    frame: Any,
    outcome: str,
    treatments: Columns,
    later_covariates: Columns,
    **options: Unpack[Options],
) -> Inference:
    """`E[Y(d1, d2)] = E[h(d1, X)]`, where `h = E[g | D1, X]` and `g = E[Y | D1, D2 = d2, L, X]`.

    This is Robins's g-formula. Each treatment must be unconfounded given the history before
    it. The result has the four paths, `"Y(0, 0)"` to `"Y(1, 1)"`. Subtract two for an effect.

    Args:
        frame: The data, with a row for each unit.
        outcome: Y, measured after both periods.
        treatments: D1 and D2, which must be binary.
        later_covariates: L, measured between the two treatments. The first may affect them.
        **options: See `Options`. The covariates there come before the first treatment.
    """
    if len(pair := as_column_list(treatments)) != 2:
        raise ValueError(f"treatments must be a pair of columns, in order; got {treatments!r}.")
    first, second = "treatments[0]", "treatments[1]"
    columns = {"outcome": outcome, first: pair[0], second: pair[1]}
    roles = Roles(frame, options, **columns, later_covariates=later_covariates)
    first_treated, second_treated = roles.recode_binary(first), roles.recode_binary(second)
    roles.check_paths(first_treated, second_treated)
    paths = Inference.join(
        [
            roles.estimate_nested(
                {f"Y({d1}, {d2})": Dose(roles.get_column(first), d1) for d1 in (0, 1)},
                [first, "later_covariates"],
                [first],
                second_treated == d2,
            )
            for d2 in (0, 1)
        ]
    )
    return paths.take(sorted(range(len(paths)), key=lambda index: paths.names[index][:7]))
