"""The keys that `params` accepts."""

from lightgbm.basic import _ConfigAliases  # LightGBM has no public table of its aliases.

from nnpiv_plugins.common.boosting.params import ParameterSpec

ORACLE_FIELDS = {
    "learning_rate": "learning_rate",
    "max_depth": "max_depth",
    "min_data_in_leaf": "min_samples_leaf",
    "num_iterations": "n_estimators",
}
UNRESTRICTED = """
    num_leaves min_gain_to_split min_sum_hessian_in_leaf max_delta_step lambda_l1 lambda_l2
    path_smooth extra_trees linear_tree linear_lambda alpha fair_c
    bagging_fraction bagging_freq data_sample_strategy top_rate other_rate
    feature_fraction feature_fraction_bynode feature_contri
    monotone_constraints monotone_constraints_method monotone_penalty interaction_constraints
    cegb_tradeoff cegb_penalty_split cegb_penalty_feature_lazy cegb_penalty_feature_coupled
    max_bin max_bin_by_feature min_data_in_bin bin_construct_sample_cnt enable_bundle
    num_threads verbosity device_type gpu_platform_id gpu_device_id gpu_use_dp deterministic
    force_col_wise force_row_wise histogram_pool_size
"""
# With other boosting types or objectives, the prediction is not a sum of leaf values.
FORWARDED = dict.fromkeys(UNRESTRICTED.split()) | {
    "boosting": ("gbdt",),
    "objective": ("regression", "l2", "mse", "regression_l1", "l1", "mae", "huber", "fair"),
}
ALIASES = {alias: key for key in ORACLE_FIELDS | FORWARDED for alias in _ConfigAliases.get(key)}
BOOSTING_ONLY = "learning_rate", "num_iterations", "linear_tree", "data_sample_strategy"
LIGHTGBM = ParameterSpec(
    "LightGBM",
    ALIASES,
    FORWARDED,
    ORACLE_FIELDS,
    "num_leaves",
    BOOSTING_ONLY,
    default_leaf_count=31,
)
