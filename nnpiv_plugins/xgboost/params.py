"""The keys that `params` accepts."""

from nnpiv_plugins.common.boosting.params import ParameterSpec

ORACLE_FIELDS = {name: name for name in ("learning_rate", "max_depth", "n_estimators")}
UNRESTRICTED = """
    min_split_loss min_child_weight max_delta_step reg_lambda reg_alpha max_leaves grow_policy
    subsample sampling_method colsample_bytree colsample_bylevel colsample_bynode num_parallel_tree
    monotone_constraints interaction_constraints tree_method max_bin nthread verbosity device
"""
# The oracle supplies the gradients of squared error, and truncates the list of trees.
FORWARDED = dict.fromkeys(UNRESTRICTED.split()) | {
    "booster": ("gbtree",),
    "objective": ("reg:squarederror",),
}
ALIASES = {
    "eta": "learning_rate",
    "gamma": "min_split_loss",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "n_jobs": "nthread",
}
BOOSTING_ONLY = "learning_rate", "n_estimators"
XGBOOST = ParameterSpec("XGBoost", ALIASES, FORWARDED, ORACLE_FIELDS, "max_leaves", BOOSTING_ONLY)
