"""The choice of nonlinear controls, which every estimator and target shares."""
