"""Random problems of linear stochastic approximation."""

import jax
import numpy as np

from sajax import _checks as checks
from sajax.models.noise import Markov
from sajax.models.root import RootProblem


def linear_sa(
    dimension: int = 4,
    *,
    noise: str = "iid",
    outcomes: int = 16,
    multiplicative: float = 0.5,
    persistence: float = 0.8,
    seed: int = 0,
) -> RootProblem:
    """A random stable field `A[k] @ x + b[k]`, whose outcome k is independent or Markov.

    The outcomes are equally likely in the long run, and `noise.values[k]` is `[A[k] | b[k]]`. The
    mean of A has a symmetric part with eigenvalues from -1.5 to -0.5. Both kinds of noise have the
    same outcomes and root for one seed.

    Args:
        noise: "iid" or "markov".
        multiplicative: the size of the noise in A; with 0 it is all in b, where it has variance 1.
        persistence: the probability with which Markov noise keeps its outcome instead of drawing.
    """
    dimension = checks.integer("dimension", dimension, 1, 500)
    outcomes = checks.integer("outcomes", outcomes, 2, 1000)
    scale = checks.number("multiplicative", multiplicative, 0) / np.sqrt(dimension)
    if checks.number("persistence", persistence, 0, 1) == 1:
        raise ValueError("persistence must be below 1, or the noise never changes")
    stay = persistence if checks.choice("noise", noise, ("iid", "markov")) == "markov" else 0
    rng = np.random.default_rng(checks.integer("seed", seed, 0))

    axes, twist = np.linalg.qr(rng.normal(size=(2, dimension, dimension))).Q
    drift = (twist - twist.T) / 4 - axes * np.linspace(0.5, 1.5, dimension) @ axes.T
    errors = rng.normal(size=(outcomes, dimension, dimension + 1))
    errors = (errors - errors.mean(0)) / errors.std(0) * np.append(np.full(dimension, scale), 1)
    values = np.column_stack([drift, -drift @ rng.normal(size=dimension)]) + errors
    P = stay * np.eye(outcomes) + (1 - stay) / outcomes
    markov = Markov(P, values, np.full(outcomes, 1 / outcomes))
    root = np.linalg.solve(-drift, values[..., -1].mean(0))
    return RootProblem(_linear, np.zeros(dimension), noise=markov, root=root)


def _linear(x: jax.Array, sample: jax.Array) -> jax.Array:
    return sample[:, :-1] @ x + sample[:, -1]
