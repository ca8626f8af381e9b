"""Small problems of Vidyasagar's notes, under their numbers there."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax.models.mdp import MDP
from sajax.models.noise import Gaussian
from sajax.models.root import RootProblem


def problem_2_2(*, discount: float = 0.9) -> MDP:
    """Four states and two actions, with dense transitions."""
    P = [
        [[0.1, 0.3, 0.3, 0.3], [0.3, 0.4, 0.1, 0.2], [0, 0.4, 0.4, 0.2], [0.4, 0.2, 0.2, 0.2]],
        [[0.3, 0.2, 0, 0.5], [0.1, 0.1, 0.2, 0.6], [0.2, 0.5, 0.1, 0.2], [0, 0.1, 0.5, 0.4]],
    ]
    return MDP.from_arrays(P, [[2, 5], [-1, 4], [3, 3], [6, -1]], discount=discount, layout="asn")


def example_3_2(*, start: float = 3.0, variance: float = 1.0) -> RootProblem:
    """The bounded field -tanh(x), which is stable but not exponentially so."""
    return RootProblem(_minus_tanh, start, noise=Gaussian(variance), root=np.zeros(np.shape(start)))


def example_3_3(*, lam: float = 0.75, r: Any = (1.0, 1.0), variance: float = 1.0) -> RootProblem:
    """The fixed point of r + G x, for a stable G = [[lam, 1], [0, lam]] that is no contraction."""
    if not abs(checks.number("lam", lam)) < 1 or np.shape(r) != (2,):
        raise ValueError(f"lam must be between -1 and 1, and r a pair; got {lam} and {r!r:.60}")
    return RootProblem(_affine, np.zeros(2), noise=Gaussian(variance), params={"lam": lam, "r": r})


def example_4_2(*, p: float = 0.1, discount: float = 1.0) -> MDP:
    """One state that pays 1 a step and is left for good with probability p."""
    p = float(checks.number("p", p, 0, 1, open_low=True))
    P, terminal = [[1 - p, p], [0, 1]], [False, True]
    return MDP.from_arrays(P, [1, 0], discount=discount, terminal=terminal, states=["S", "A"])


def _minus_tanh(x: jax.Array) -> jax.Array:
    return -jnp.tanh(x)


def _affine(x: jax.Array, *, lam: jax.Array, r: jax.Array) -> jax.Array:
    return r + (lam - 1) * x + jnp.stack([x[1], 0])
