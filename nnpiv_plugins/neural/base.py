"""The neural estimators' base classes: training parameters, fitting and epoch selection."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from nnpiv_core.plugin import (
    Array,
    Game,
    GameEstimator,
    GradientCritic,
    History,
    OneStageEstimator,
    Problem,
    ResolvedOracle,
    check_choice,
    check_count,
    check_positive,
    draw_seed,
    is_auto,
    train,
)
from nnpiv_plugins.common.centering.center import Curves, resolve_center
from nnpiv_plugins.common.centering.curves import SupportedCurves
from nnpiv_plugins.common.centering.reduction import make_center_selector, reduce
from nnpiv_plugins.common.proposals.oracle_curves import Proposer
from nnpiv_plugins.common.proposals.reporting import record_proposals
from nnpiv_plugins.common.sample_checks import list_tabular_unknowns
from nnpiv_plugins.neural.defaults import (
    COLD_START_STEPS,
    MAX_EPOCH_MULTIPLIER,
    PILOT_STEP_DIVISOR,
    Hyperparameters,
    choose_batch_size,
    choose_center_batch_size,
    choose_center_steps,
    choose_epoch_count,
    is_default,
    resolve_count,
    resolve_number,
)
from nnpiv_plugins.neural.device_data import DeviceData
from nnpiv_plugins.neural.layers import ModuleEstimator
from nnpiv_plugins.neural.lines import LinearIVCorrection
from nnpiv_plugins.neural.modules import (
    count_weights,
    enter_training_scope,
    fork_generators,
    resolve_device,
)
from nnpiv_plugins.neural.networks import SplineNetwork
from nnpiv_plugins.neural.optimizer import OptimizerSettings, check_betas
from nnpiv_plugins.neural.oracles import NetworkRegression
from nnpiv_plugins.neural.panels import AbsorbingCritic, count_independent_rows, make_shuffler
from nnpiv_plugins.neural.players import NetworkCritic, NetworkLearner, Networks
from nnpiv_plugins.neural.snapshots import Snapshots
from nnpiv_plugins.neural.stopping import is_still_improving


@dataclass(repr=False, eq=False, kw_only=True)
class NeuralEstimator(ModuleEstimator, GameEstimator):
    """An estimator whose players take gradient steps. These keywords are common to all of them.

    `"auto"` depends on the row count, and on whether the networks are the default ones.

    Args:
        learner_norm_reg: mu, the penalty on the learners' mean squared distance from the centre.
        learner_l2: Weight decay on the learners' weight matrices.
        adversary_l2: Weight decay on the critics' weight matrices.
        learner_lr: The learners' learning rate.
        adversary_lr: The critics' learning rate.
        betas: Optimistic Adam's two decay rates.
        n_epochs: The number of passes over the rows. `"auto"` continues while the payoff falls.
        bs: The maximum minibatch size.
        train_learner_every: The learners step on one in this many minibatches.
        train_adversary_every: The same for the critics.
        warm_start: Whether your modules start from their current weights, or are reinitialised.
        standardize: Whether to scale the inputs, and the centre's residual, to unit variance.
        device: The training device, such as `"cuda"`. None is the CPU.
        center: `"linear"` (the linear IV solution), `"mean"`, None (zero), or `"auto"`: linear
            plus the curves that the instruments support, or the mean when you supply a learner.
            The networks model the difference from it.
        random_state: A seed or a NumPy generator.
        verbose: Whether to show a progress bar.
        callback: Called after each epoch as `callback(epoch, estimator)`, with a copy of the
            estimator that is fitted up to that epoch.

    Attributes:
        proposal_weights_: The weight of each curve that was proposed for the centre.
        n_epochs_: The number of epochs that were run.
        learners_: Each learner after the last epoch, under its parameter's name.
    """

    _learner_slots: ClassVar[dict[str, str]] = {"g": "learner"}
    _critic_slots: ClassVar[dict[str, str]] = {"g": "adversary"}
    _hyperparameters: ClassVar[Hyperparameters] = Hyperparameters()

    learner_norm_reg: float | str = "auto"
    learner_l2: float | str = "auto"
    adversary_l2: float | str = "auto"
    learner_lr: float | str = "auto"
    adversary_lr: float | str = "auto"
    betas: tuple[float, float] = (0.0, 0.99)
    n_epochs: int | str = "auto"
    bs: int | str = "auto"
    train_learner_every: int = 1
    train_adversary_every: int = 1
    warm_start: bool = False
    standardize: bool = True
    device: Any = None
    center: str | None = "auto"
    random_state: Any = None
    verbose: bool | int = False
    callback: Callable[[int, Any], Any] | None = None

    @property
    def n_epochs_(self) -> int:
        return len(self._get_snapshots("g").networks)

    @property
    def learners_(self) -> dict[str, nn.Module]:
        slots = self._learner_slots.items()
        return {slot: copy.deepcopy(self._get_snapshots(name).networks[-1]) for name, slot in slots}

    def _make_critic(self, data: DeviceData, settings: OptimizerSettings) -> GradientCritic:
        slots = self._critic_slots
        return NetworkCritic(slots, self._build_networks(slots, data.build_critic), settings)

    def _build_networks(self, slots: dict[str, str], build: Callable[..., nn.Module]) -> Networks:
        return {name: build(name, slot, getattr(self, slot)) for name, slot in slots.items()}

    def _get_batch_size(self, n_rows: int) -> int:
        return resolve_count("bs", self.bs, choose_batch_size(n_rows))

    def _get_user_modules(self, *slot_maps: dict[str, str]) -> list[Any]:
        """The slots' values, except defaults. A `SplineNetwork` from `learners_` is a default."""
        values = (getattr(self, slot) for slots in slot_maps for slot in slots.values())
        return [
            value for value in values if not (is_default(value) or type(value) is SplineNetwork)
        ]

    def _requires_all_columns(self) -> bool:
        """Whether a parameter's shape depends on the column count, so that none may be pruned."""
        return bool(self._get_user_modules(self._learner_slots, self._critic_slots))

    def _make_curve_fitters(self, problem: Problem, rng: np.random.Generator) -> dict[str, Curves]:
        """By unknown, the fitter of the default centre's nonlinear terms, if it has any."""
        has_images = len(list_tabular_unknowns(problem)) < len(problem.inputs)
        if has_images or not self._has_curved_center():
            return {}
        n_rows = len(problem.game)
        n_steps, batch_size = choose_center_steps(n_rows), choose_center_batch_size(n_rows)
        make_regression = partial(NetworkRegression, bs=batch_size, device=self.device)
        learner = ResolvedOracle("center", "torch", make_regression(n_steps=n_steps))
        critic = ResolvedOracle("center", "torch", make_regression(n_steps=n_steps // 4))
        curves = SupportedCurves(Proposer(learner, critic, rng), critic, self._is_pilot)
        return dict.fromkeys(problem.inputs, curves)

    def _has_curved_center(self) -> bool:
        return is_auto(self.center) and not self._requires_all_columns()

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        schedule, device = self._build_schedule(len(problem.game)), resolve_device(self.device)
        center = resolve_center(self.center, bool(self._get_user_modules(self._learner_slots)))
        curves, prune = self._make_curve_fitters(problem, rng), not self._requires_all_columns()
        reduction = reduce(
            problem,
            center,
            standardize=self.standardize,
            prune=prune,
            curves=curves,
            selector=make_center_selector(self, rng),
        )
        if curves and is_auto(self.learner_norm_reg) and not schedule.get("ols_weight"):
            reduction = reduction.shrink_departures()
        corrects_slopes = bool(curves) and schedule.get("ols_weight") == 0
        correct_slopes = LinearIVCorrection.from_game(reduction.game) if corrects_slopes else None
        history = History()
        epochs: list[Networks] = []

        def store_fit(estimator: NeuralEstimator) -> NeuralEstimator:
            departures, burn_in = {}, len(epochs) // 3
            for name, schema in problem.inputs.items():
                snapshots = tuple(epoch[name] for epoch in epochs)
                departures[name] = Snapshots(snapshots, schema.image_shape, burn_in)
            estimator.functions_ = reduction.restore(departures)
            estimator.history_ = history.arrays()
            return estimator

        with enter_training_scope(draw_seed(rng), device):
            data = DeviceData(problem, reduction.game, device, self.warm_start, rng)
            for snapshot in self._train(data, history, epochs, **schedule):
                if correct_slopes is not None:
                    correct_slopes(snapshot["g"])
                epochs.append(snapshot)
                if self.callback is not None:
                    with fork_generators(device):  # Even an unshuffled `DataLoader` draws a seed.
                        self.callback(len(epochs) - 1, store_fit(copy.copy(self)))
        store_fit(self)
        self._controls = reduction.controls
        record_proposals(self, reduction.proposal_weights)

    def _train(
        self,
        data: DeviceData,
        history: History,
        epochs: list[Networks],
        n_epochs: int,
        **options: Any,
    ) -> Iterator[Networks]:
        """Yield each epoch's snapshot. The caller appends it to `epochs`, for the stopping rule."""
        options["mu"], learner_settings, critic_settings = self._resolve_rates(data.arrays)
        networks = self._build_networks(self._learner_slots, data.build_learner)
        learner = NetworkLearner(self._learner_slots, networks, learner_settings)
        critic = self._make_critic(data, critic_settings)
        if data.game.moments["g"].absorbed is not None:
            critic = AbsorbingCritic(critic, data, options["batch_size"])
        elif not (learner.needs_autograd or getattr(critic, "needs_autograd", True)):
            options["compiler"] = torch.inference_mode()  # It lowers each operation's overhead.
        shuffle = make_shuffler(data.game, options["batch_size"])
        max_epochs = n_epochs * (MAX_EPOCH_MULTIPLIER if is_default(self.n_epochs) else 1)
        while n_epochs and (not epochs or is_still_improving(data, epochs)):
            options["n_epochs"] = n_epochs
            for snapshot in train(data.game, learner, critic, history, shuffle, **options):
                if isinstance(critic, AbsorbingCritic):
                    critic.update_effects(snapshot["g"])
                yield snapshot
            n_epochs = min(len(epochs) // 2, max_epochs - len(epochs))

    def _resolve_rates(self, game: Game) -> tuple[float, OptimizerSettings, OptimizerSettings]:
        """mu, and the optimizer settings of the learners and of the critics."""
        learners = self._get_user_modules(self._learner_slots)
        sizes = (count_weights(module) for module in learners if isinstance(module, nn.Module))
        has_user_critic = bool(self._get_user_modules(self._critic_slots))
        defaults = self._hyperparameters.scale_to_sample(
            count_independent_rows(game), max(sizes, default=0), has_user_critic
        )
        rates = {
            name: resolve_number(name, getattr(self, name), defaults[name]) for name in defaults
        }
        betas = check_betas(self.betas)
        learner_settings = OptimizerSettings(rates["learner_lr"], rates["learner_l2"], betas)
        critic_settings = OptimizerSettings(rates["adversary_lr"], rates["adversary_l2"], betas)
        return rates["learner_norm_reg"], learner_settings, critic_settings

    def _build_schedule(self, n_rows: int) -> dict[str, Any]:
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be callable or None; got {self.callback!r}.")
        batch_size, n_steps = self._get_batch_size(n_rows), self._hyperparameters.step_count
        has_user_module = bool(self._get_user_modules(self._learner_slots, self._critic_slots))
        if has_user_module or resolve_center(self.center, has_user_module) != "linear":
            n_steps = COLD_START_STEPS
        elif self._is_pilot and self._has_curved_center():
            n_steps //= PILOT_STEP_DIVISOR
        default_epochs = choose_epoch_count(n_rows, math.ceil(n_rows / batch_size), n_steps)
        return {
            "n_epochs": resolve_count("n_epochs", self.n_epochs, default_epochs),
            "batch_size": batch_size,
            "learner_every": check_count("train_learner_every", self.train_learner_every),
            "critic_every": check_count("train_adversary_every", self.train_adversary_every),
            "verbose": self.verbose,
        }

    def _get_snapshots(self, name: str) -> Any:
        return self._get_fitted_function(name).departure

    def _predict(
        self, inputs: dict[str, Any], model: Any, burn_in: Any, alpha: Any, device: Any
    ) -> Any:
        """Each unknown's prediction, then each one's band if `alpha` is given."""
        epochs = self._select_epochs(model, burn_in)
        if alpha is not None:
            if model != "avg":
                raise ValueError(f"alpha needs model='avg'; got model={model!r}.")
            if check_positive("alpha", alpha) >= 1:
                raise ValueError(f"alpha must lie strictly between 0 and 1; got {alpha!r}.")
        means: list[Array] = []
        bands: list[Array] = []
        for name, data in inputs.items():
            function: Any = self._get_fitted_function(name)
            snapshots = function.departure.select_epochs(epochs).to_device(resolve_device(device))
            means.append(function.evaluate(data, snapshots.predict))
            if alpha is not None:
                predict_quantiles = partial(snapshots.predict_quantiles, alpha=alpha)
                bands.extend(function.evaluate(data, predict_quantiles))
        return (*means, *bands) if len(means) + len(bands) > 1 else means[0]

    def _select_epochs(self, model: Any, burn_in: Any) -> slice:
        start = resolve_count("burn_in", burn_in, self._get_snapshots("g").burn_in, minimum=0)
        n_epochs = self.n_epochs_
        if isinstance(model, Integral) and not isinstance(model, bool):
            if not -n_epochs <= int(model) < n_epochs:
                raise ValueError(
                    f"model must be an epoch from {-n_epochs} to {n_epochs - 1}; got {model}."
                )
            return slice(int(model), int(model) + 1 or None)
        check_choice("model", model, ("avg", "final"))
        if start >= n_epochs:
            raise ValueError(
                f"burn_in must be from 0 to {n_epochs - 1}, below n_epochs={n_epochs}; got {start}."
            )
        return slice(start if model == "avg" else -1, None)


@dataclass(repr=False, eq=False, kw_only=True)
class OneStageNeuralEstimator(NeuralEstimator, OneStageEstimator):
    """A neural estimator of g.

    Args:
        ols_weight: Adds this multiple of `E_n[(g - Y)^2]` to the learner's loss.
    """

    absorbs: ClassVar[bool] = True

    ols_weight: float = 0.0

    def predict(
        self,
        T: Any,
        model: str | int = "avg",
        burn_in: int | str = "auto",
        alpha: float | None = None,
        *,
        device: Any = None,
    ) -> Any:
        """g(T), in Y's units.

        Args:
            T: The inputs of g.
            model: `"avg"` for the mean over epochs, `"final"`, or an epoch counted from 0.
            burn_in: The number of epochs that `"avg"` excludes. `"auto"` is the first third.
            alpha: If given, return `(g, low, high)`, with the `alpha / 2` and `1 - alpha / 2`
                quantiles over those epochs. They show stability, not sampling error.
            device: The device for a user's learner. None is the CPU, whatever the training device.
        """
        return self._predict({"g": T}, model, burn_in, alpha, device)

    def _is_compact(self) -> bool:
        return self._has_curved_center()

    def _read_problem(self, build: Callable[..., Problem]) -> Problem:
        """A network needs an input column, so a category that is the only one keeps its dummies."""
        problem = super()._read_problem(build)
        moment = problem.game.moments["g"]
        instrumented = moment.instruments.size or moment.categories is not None
        return problem if problem.game.inputs["g"].size and instrumented else build(compact=False)

    def _build_schedule(self, n_rows: int) -> dict[str, Any]:
        ols_weight = check_positive("ols_weight", self.ols_weight, or_zero=True)
        return super()._build_schedule(n_rows) | {"ols_weight": ols_weight}
