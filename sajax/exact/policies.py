"""Policies from action values, whose last axis is the actions. `allowed` is a mask like them."""

from typing import Any

import jax
import jax.numpy as jnp

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._indexing import read


def best(q: jax.Array, allowed: Any = None) -> jax.Array:
    """The largest value over the allowed actions."""
    return (q if allowed is None else jnp.where(allowed, q, -jnp.inf)).max(-1)


def probabilities_at(policy: Any, state: Any, n_actions: int, allowed: Any = None) -> jax.Array:
    """One state's row of a policy: a table, an action a state, a function, or None for uniform."""
    if policy is None:
        return greedy(jnp.zeros(n_actions), allowed)
    row = jnp.asarray(policy(state)) if callable(policy) else read(policy, state)
    if row.ndim == 0:
        return (jnp.arange(n_actions, dtype=jnp.int32) == row.astype(jnp.int32)).astype(float)
    if row.shape != (n_actions,):
        raise ValueError(f"a policy must give {n_actions} probabilities, got shape {row.shape}")
    return row / jnp.where(row.sum() > 0, row.sum(), 1)  # a terminal state's row may be 0


def greedy(q: Any, allowed: Any = None) -> jax.Array:
    """The policy that shares its probability equally among the best allowed actions."""
    q = jnp.asarray(q, float)
    is_best = q == best(q, allowed)[..., None]
    weight = (is_best if allowed is None else is_best & jnp.asarray(allowed)).astype(float)
    return weight / weight.sum(-1, keepdims=True)


def epsilon_greedy(q: Any, epsilon: Scalar, allowed: Any = None) -> jax.Array:
    """Uniform over the allowed actions with probability `epsilon`, and otherwise greedy.

    A value of -inf, as in a `Solution`, also marks an action that is not allowed.

    >>> epsilon_greedy([1.0, 3.0, -jnp.inf], 0.5).tolist()
    [0.25, 0.75, 0.0]
    """
    q, epsilon = jnp.asarray(q, float), checks.number("epsilon", epsilon, 0, 1)
    return mixed(q, epsilon, (q != -jnp.inf) & jnp.asarray(True if allowed is None else allowed))


def mixed(q: jax.Array, epsilon: Any, allowed: Any) -> jax.Array:
    """`epsilon_greedy` for an inner loop, where only `allowed` bars an action."""
    uniform = 1 / q.shape[-1] if allowed is None else allowed / allowed.sum(-1, keepdims=True)
    return epsilon * uniform + (1 - epsilon) * greedy(q, allowed)


def softmax(q: Any, temperature: Scalar = 1.0, allowed: Any = None) -> jax.Array:
    """Probabilities in proportion to `exp(q / temperature)`."""
    q = jnp.asarray(q, float)
    temperature = checks.number("temperature", temperature, 0, open_low=True)
    allowed = (q != -jnp.inf) & jnp.asarray(True if allowed is None else allowed)
    gaps = jnp.where(allowed, q - jax.lax.stop_gradient(best(q, allowed))[..., None], 0)
    return jax.nn.softmax(gaps / temperature, where=allowed)
