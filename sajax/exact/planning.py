"""Value iteration as a pure function, for a model that an algorithm has learnt."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from sajax._indexing import read
from sajax.exact.policies import best

_MOST_SWEEPS = 300_000
_LONGEST_HORIZON = 1e6  # stands for that of discount 1, where there is no bound
_TOLERANCE = 1e-9


def planned(
    reward: jax.Array,
    leak: jax.Array,
    flow: jax.Array,
    successors: jax.Array,
    allowed: Any,
    q: jax.Array,
) -> jax.Array:
    """The optimal Q, from a first guess `q`; NaN if the sweeps do not settle.

    `flow[s, a, k]` is the discounted chance of moving to `successors[s, a, k]`, and `leak` what a
    row lacks of 1. At discount 1, a pair that has no way to an end yet keeps its guess.
    """
    eps, is_allowed = jnp.finfo(q.dtype).eps, True if allowed is None else allowed
    can_end = _can_end(flow, successors, (leak > 0) & is_allowed)
    reward, flow = jnp.where(can_end, reward, q), jnp.where(can_end[..., None], flow, 0)
    leak = jnp.where(can_end, leak, 1)
    ends = jnp.stack([-best(-leak, allowed).max(), best(leak, allowed).max()])
    horizons = (1 - ends) / jnp.maximum(ends, 1 / _LONGEST_HORIZON)
    tolerance = jnp.clip(4 * eps * horizons.max(), _TOLERANCE, eps**0.4)

    def backup(v: jax.Array) -> jax.Array:
        return reward + (flow * read(v, successors)).sum(-1)

    def sweep(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """The least and largest change bracket all the changes still to come."""
        sweeps, old, *_ = carry
        v = lax.optimization_barrier(best(backup(old), allowed))
        least, most, size = (v - old).min(), (v - old).max(), jnp.abs(v).max()
        low, high = (least * horizons).min(), (most * horizons).max()
        is_loose = (high - low > tolerance * size) & (jnp.maximum(most, -least) > 2 * eps * size)
        return (
            sweeps + 1,
            v,
            jnp.where(high - low > tolerance * size, 0, (low + high) / 2),
            is_loose,
        )

    first = (jnp.int32(0), best(q, allowed), jnp.zeros(()), jnp.bool(True))
    _, v, rest, is_loose = lax.while_loop(lambda c: c[3] & (c[0] < _MOST_SWEEPS), sweep, first)
    return jnp.where(is_loose, jnp.nan, backup(v + rest))


def _can_end(flow: jax.Array, successors: jax.Array, leaks: jax.Array) -> jax.Array:
    def spread(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        pairs = carry[0] | ((flow > 0) & read(carry[0].any(-1), successors)).any(-1)
        return pairs, (pairs != carry[0]).any()

    return lax.while_loop(lambda carry: carry[1], spread, (leaks, leaks.any()))[0]
