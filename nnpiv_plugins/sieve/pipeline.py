"""The fitting pipeline that the solver and the debiasing weights share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnpiv_core.plugin import Array, ResolvedOracle
from nnpiv_plugins.common.bases.products import ProductBasis
from nnpiv_plugins.common.bases.terms import TermLibrary
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.proposals.control_function import ControlFunction
from nnpiv_plugins.sieve.covariates import Covariates
from nnpiv_plugins.sieve.instruments import FirstStage
from nnpiv_plugins.sieve.proposals import Proposals
from nnpiv_plugins.sieve.treatments import Treatments


class StagePipeline:
    """The steps of a fit under one set of row weights. Each is computed on first access."""

    def __init__(
        self, controls: ControlSet, selector: ControlSelector, is_last: bool = True
    ) -> None:
        self.controls, self.selector, self.is_last = controls, selector, is_last
        self.linear, self.stage, self.candidates = (
            controls.linear,
            controls.stage,
            selector.candidates,
        )

    @cached_property
    def outcome_candidates(self) -> list[ResolvedOracle]:
        """The sources of g's terms. Products are added if a candidate's class contains them."""
        products = ResolvedOracle("backends", "product", ProductBasis())
        has_products = any(getattr(slot.oracle, "interacts", False) for slot in self.candidates)
        return [*self.candidates, *[products] * has_products]

    @cached_property
    def covariates(self) -> Covariates:
        X, exogenous = self.linear.X, self.linear.exogenous
        return Covariates(
            self.linear.with_controls(self.linear.covariates.design),
            self.make_library(self.outcome_candidates, X, exogenous, exogenous),
        )

    @cached_property
    def first_stage(self) -> FirstStage:
        # A discontinuous fit could recover a row's treatment from a leave-out mean instrument.
        smooth = [
            candidate
            for candidate in self.candidates
            if not getattr(candidate.oracle, "sharp", False)
        ]
        Z, excluded = self.linear.Z, self.linear.excluded
        first_stage = FirstStage.from_stage(
            self.stage,
            self.make_library(smooth or self.candidates, Z, np.ones_like(excluded), excluded),
        )
        if self.controls.restriction:  # The slopes rest on the stated instruments, and no others.
            return replace(first_stage, nonlinear_part=np.zeros_like(first_stage.fitted))
        return first_stage

    @cached_property
    def treatments(self) -> Treatments:
        X, exogenous = self.linear.X, self.linear.exogenous
        library = self.make_library(self.outcome_candidates, X, np.ones_like(exogenous), ~exogenous)
        # A pilot's error enters an interval, which must not rest on the control function.
        stage, fitted = self.stage, self.first_stage.fitted
        model = None if self.selector.is_pilot else ControlFunction.from_first_stage(stage, fitted)
        proposals = Proposals.from_regressions(stage, library, model)
        return Treatments.fit(self.stage, self.first_stage, proposals, self.is_last)

    def compute_residual(self) -> Array:
        if self.linear.exogenous.all():
            return self.stage.target
        return self.stage.residualize(
            self.linear.moment.target
            - self.treatments.component.predict_training_rows(self.linear.X)
        )

    def make_library(
        self, candidates: Sequence[ResolvedOracle], X: Array, input_mask: Array, column_mask: Array
    ) -> TermLibrary:
        return TermLibrary(
            candidates,
            self.linear,
            X,
            input_mask,
            column_mask,
            self.selector.rng,
            self.selector.n_jobs,
        )
