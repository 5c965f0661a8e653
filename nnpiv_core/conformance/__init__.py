"""Checks that a backend, an oracle or an estimator meets the contract that the core relies on."""

from nnpiv_core.conformance.estimators import check_estimator
from nnpiv_core.conformance.oracles import check_backend, check_oracle
from nnpiv_core.conformance.results import Conformance

__all__ = ["Conformance", "check_backend", "check_estimator", "check_oracle"]
