"""Parameters that the centring tests share."""

from tests.support import parametrize_built_in

CENTRED_ESTIMATORS = [
    param
    for param in parametrize_built_in("estimator")
    if param.values[0] in ("ensemble_iv", "ensemble_iv_l2", "agmm")
]


BOOSTING_BACKENDS = [
    param for param in parametrize_built_in("backend") if param.values[0] in ("lightgbm", "xgboost")
]
