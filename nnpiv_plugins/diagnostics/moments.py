"""An out-of-fold test of the moment conditions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy.stats import chi2

from nnpiv_core.plugin import Report, Summarized, make_generator
from nnpiv_plugins.common.cross_fitting import CrossFitting, read_estimator_and_sample
from nnpiv_plugins.common.fixed_critic import FixedCritic

CONDITIONS = {
    "Z": "E[g(T) - Y | Z] = 0",
    "D": "E[g(A) - Y | D] = 0",
    "C": "E[h(B) - W g(A) | C] = 0",
}


class Statistic(NamedTuple):
    """A heteroskedasticity- and cluster-robust score statistic for one moment and one span.

    Attributes:
        instruments: The moment, by its instruments: `"Z"`, `"D"` or `"C"`.
        span: `"linear"` or `"smooth"` functions of them.
        value: The statistic.
        df: Its chi-squared degrees of freedom.
    """

    instruments: str
    span: str
    value: float
    df: int

    @property
    def p_value(self) -> float:
        return float(chi2.sf(self.value, self.df)) if self.df else 1.0


@dataclass(frozen=True, repr=False)
class MomentTest(Summarized):
    """A test that the instruments cannot predict the out-of-fold residuals.

    Attributes:
        statistics: Two for each moment. The linear one has more power against an invalid
            instrument, and the smooth one also detects omitted curvature.
    """

    statistics: tuple[Statistic, ...]

    @property
    def p_value(self) -> float:
        """The smallest p-value, with Bonferroni's correction. Small means a violation."""
        smallest = min(statistic.p_value for statistic in self.statistics)
        return min(len(self.statistics) * smallest, 1.0)

    def summary(self) -> Report:
        """One row for each statistic."""
        return Report(
            f"Out-of-fold test of the moment conditions: p = {self.p_value:.3g}",
            ("condition", "against", "statistic", "df", "p-value"),
            [
                (CONDITIONS[row.instruments], f"{row.span} terms", row.value, row.df, row.p_value)
                for row in self.statistics
            ],
            [
                "A small p-value means that the model is misspecified or an instrument is invalid. "
                "A large one does not show that the instruments are valid."
            ],
        )


def moment_test(
    estimator: Any,
    *data: Any,
    n_folds: int = 5,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
    **keywords: Any,
) -> MomentTest:
    """Test whether an estimator's fits satisfy the moment conditions on held-out rows.

    Args:
        estimator: An estimator, its name, or an adapter. Copies of it are fitted.
        *data: The arguments of its `fit`.
        n_folds: The number of folds.
        random_state: Seeds the folds, and the estimator if it has no seed of its own.
        n_jobs: How many fits joblib runs at once. The result does not depend on it.
        verbose: Whether to show a progress bar.
        **keywords: More data for `fit`, such as `sample_weight`, `groups` and `absorb`.
    """
    estimator, sample = read_estimator_and_sample(
        moment_test, estimator, data, keywords, random_state
    )
    cross_fitting = CrossFitting(n_folds, 1, n_jobs, verbose)
    [(values, _)] = cross_fitting.predict_out_of_fold(
        [estimator], sample, make_generator(random_state)
    )
    critic = FixedCritic(sample.problem.game)
    statistics = [
        Statistic(schema.argument, span, *critic.compute_score_statistic(values, name, is_linear))
        for name, schema in sample.problem.instruments.items()
        for span, is_linear in (("linear", True), ("smooth", False))
    ]
    return MomentTest(tuple(statistics))
