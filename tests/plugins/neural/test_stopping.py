"""The stopping rule of `n_epochs="auto"`."""

from nnpiv_core import AGMM, simulate


def test_training_continues_only_while_the_payoff_falls():
    sample = simulate.single("abs", n=4000, strength=0.8)
    settings = {"center": "linear", "random_state": 0}
    default, slow = (AGMM(learner_lr=lr, **settings).fit(*sample.data) for lr in ("auto", 5e-4))
    truncated = AGMM(learner_lr=5e-4, n_epochs=default.n_epochs_, **settings).fit(*sample.data)
    assert default.n_epochs_ == truncated.n_epochs_ < slow.n_epochs_ <= 4 * default.n_epochs_
    assert sample.mse(slow) < sample.mse(truncated) / 2
