"""Training on a GPU: `python -m tests.benchmarks.gpu [SECTION ...]`.

Times are wall-clock seconds, after one short fit has loaded CUDA's libraries.
"""

import time
from functools import partial

import numpy as np
import torch
from scipy.ndimage import zoom
from sklearn.datasets import load_digits
from torch import nn

from nnpiv_core import AGMM, AGMM2L2, simulate
from tests.benchmarks import harness
from tests.benchmarks.literal_networks import fit_one_stage_networks
from tests.benchmarks.neural import ONE_STAGE

# The learning rate of both loops.
IMAGE_LR = 1e-4


def draw_digits(n, seed=0):
    """Z and T are noisy images of digits, and g is the distance of T's digit from the middle.

    It follows the image design of Dikkala et al. (2020). The images are the UCI handwritten
    digits (Alpaydin and Kaynak), as scikit-learn has them, enlarged to 28 by 28.
    """
    rng, source = np.random.default_rng(seed), load_digits()
    images = zoom(source.images / 16, (1, 3.5, 3.5), order=1)[:, None]
    by_digit = np.array([np.flatnonzero(source.target == digit)[:170] for digit in range(10)])

    def draw_images(digit):
        selected = images[by_digit[digit, rng.integers(170, size=len(digit))]]
        return selected + rng.normal(0, 0.1, selected.shape)

    def draw(n_rows):
        instrument, confounder = rng.integers(10, size=n_rows), rng.normal(size=n_rows)
        treatment = np.clip(np.round(instrument + 1.5 * confounder), 0, 9).astype(int)
        return (
            draw_images(instrument),
            draw_images(treatment),
            np.abs(treatment - 4.5) / 1.5,
            confounder,
        )

    return simulate.OneStageSample.drawn(draw, n)


def make_cnn():
    features = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 1)
    return nn.Sequential(*features, nn.Dropout(0.1), nn.Flatten(), *head)


def time_gpu_call(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    torch.cuda.synchronize()
    start, result = time.perf_counter(), function(*arguments, **options)
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def run_images(n_rows=10_000, n_epochs=20, n_seeds=3):
    def fit_literal(data, seed, **schedule):
        torch.manual_seed(seed)
        return fit_one_stage_networks(make_cnn, *data, device="cuda", **schedule)

    def fit_agmm(data, seed, **schedule):
        network = make_cnn()
        model = AGMM(network, network, device="cuda", random_state=seed, **schedule)
        model.set_params(learner_lr=IMAGE_LR, adversary_lr=IMAGE_LR)
        return partial(model.fit(*data).predict, device="cuda")

    fits = {"literal": partial(fit_literal, lr=IMAGE_LR), "AGMM": fit_agmm}
    samples, rows = [draw_digits(n_rows, seed) for seed in range(n_seeds)], []
    for bs in (100, 1000):
        for name, fit in fits.items():
            fit(samples[0].data, 0, n_epochs=1, bs=bs)
            measurements = []
            for seed, sample in enumerate(samples):
                fit_seconds, predict = time_gpu_call(
                    fit, sample.data, seed, n_epochs=n_epochs, bs=bs
                )
                predict_seconds, g = time_gpu_call(predict, sample.T_test)
                measurements.append(
                    (fit_seconds, predict_seconds, np.mean((g - sample.g_test) ** 2))
                )
            rows.append((name, bs, *np.median(measurements, axis=0)))
    header = ["loop", "batch", "fit", "predict 2,000", "MSE"]
    harness.print_table(f"{n_rows:,} pairs of images, {n_epochs} epochs", header, rows)


def run_tables():
    rows = []
    for name, estimator_type in (ONE_STAGE | {"AGMM2L2": AGMM2L2}).items():
        design = partial(simulate.nested, "exp") if estimator_type is AGMM2L2 else simulate.many
        estimator_type(device="cuda", n_epochs=1).fit(*design(n=200).data)
        rows.append([name])
        for sample in (design(n=n) for n in (2000, 100_000)):
            for device in ("cpu", "cuda"):
                seconds, model = time_gpu_call(
                    estimator_type(device=device, random_state=0).fit, *sample.data
                )
                rows[-1] += [seconds, sample.mse(model)]
    header = [
        label
        for n in ("2,000", "100,000")
        for device in ("CPU", "GPU")
        for label in (f"{device}, {n}", "MSE")
    ]
    harness.print_table("Default networks on many/abs and nested/exp", ["estimator", *header], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    harness.run_sections(__doc__, run_images, run_tables)
