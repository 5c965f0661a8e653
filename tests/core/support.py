"""Helpers that several test modules of the core share."""

import numpy as np

from nnpiv_core.data.problem import nested_problem


def make_backend_source(name="line", factory="sklearn.linear_model:LinearRegression", **fields):
    fields = {"name": name, "api_version": 1, "factories": {"regression": factory}} | fields
    return f"@hookimpl\ndef nnpiv_backends():\n    return [BackendManifest(**{fields!r})]\n"


def draw_game(seed, n=60):
    rng = np.random.default_rng(seed)
    A, B, C, D, Y, W = rng.normal(size=(6, n))
    first, second = rng.random((2, n)) < 0.7
    weights = rng.uniform(0.5, 2, n)
    game = nested_problem(A, B, C, D, Y, W, True, first, second, weights).game
    return game, rng, (Y, W, first, second, weights)
