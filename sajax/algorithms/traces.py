"""Eligibility traces. The stored trace has decayed already, and is 0 when an episode begins."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._indexing import read
from sajax.algorithms.writes import Assign, Increment, apply, normalised
from sajax.models.transition import Transition


@jax.tree_util.register_static
class _NoTrace(float):
    """A lam of 0 that stays known under `jit`, so that no trace is kept."""


def as_lam(lam: Any) -> Scalar:
    lam = checks.number("lam", lam, 0, 1)
    return lam if checks.is_traced(lam) or lam > 0 else _NoTrace()


def has_trace(lam: Scalar) -> bool:
    return not isinstance(lam, _NoTrace)


def extended(trace: jax.Array, gradient: Increment, kind: str = "accumulating") -> jax.Array:
    """A replacing trace forgets its past wherever the gradient is not 0."""
    value, at, _ = normalised("trace", gradient, trace)
    if kind == "accumulating":
        return apply(trace, Increment(value, at))
    return apply(trace, Assign(jnp.where(value != 0, value, read(trace, *at)), at))


def decayed(trace: jax.Array, t: Transition, factor: Any) -> Assign:
    return Assign(jnp.where(t.ended, 0, t.discount * factor) * trace)


def require_binary(features: Any, network: Any) -> None:
    rule = "a replacing trace needs a table, or features that are 0 or 1"
    if network is not None:
        raise ValueError(f"{rule}, and no network")
    if isinstance(features, np.ndarray):
        checks.refuse_any((features != 0) & (features != 1), features, rule)
