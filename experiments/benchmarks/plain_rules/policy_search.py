"""Policy search."""

import jax
import jax.numpy as jnp
from jax import random

from .common import (
    DISCOUNT,
    LAM,
    draw,
    fast,
    move,
    size,
)


def actor_critic(w, kind):
    states, actions = w.rewards.shape

    def score(logits, s, a):
        return (
            jnp.zeros_like(logits).at[s].set(jax.nn.one_hot(a, actions) - jax.nn.softmax(logits[s]))
        )

    def step(state, key, n):
        logits, v, fit, z, z_v, gain, s, a = state
        key, other = random.split(key)
        r, following = move(w, key, s, a)
        b = draw(other, jax.nn.softmax(logits[following]).cumsum())
        psi, delta = score(logits, s, a), r + DISCOUNT * v[following] - v[s]
        if kind == "natural":
            logits += size(n) * fit
            fit += fast(n) * (delta - (psi * fit).sum()) * psi
            return logits, v.at[s].add(fast(n) * delta), fit, z, z_v, gain, following, b
        decay = LAM * (DISCOUNT if kind == "trace" else 1)
        z, z_v = decay * z + psi, (decay * z_v).at[s].add(1)
        if kind == "trace":
            logits += size(n) * delta * z
        else:
            next_psi = score(logits, following, b)
            q, next_q = (psi * fit).sum() + v[s], (next_psi * fit).sum() + v[following]
            norm = jnp.sqrt((fit**2).sum() + (v**2).sum())
            delta, logits = (
                r - gain + next_q - q,
                logits + size(n) * 100 / (100 + norm) * next_q * next_psi,
            )
            fit, gain = fit + fast(n) * delta * z, gain + fast(n) * (r - gain)
        return logits, v + fast(n) * delta * z_v, fit, z, z_v, gain, following, b

    table, column = jnp.zeros((states, actions)), jnp.zeros(states)
    return (table, column, table, table, column, 0.0, 0, 0), step, lambda x: jax.nn.softmax(x[0])


def exact_gradient(w):
    states = len(w.cdf)
    chances = jnp.diff(w.cdf, axis=-1, prepend=0)
    P = (chances[..., None] * jax.nn.one_hot(w.successors, states)).sum(2)

    def objective(logits):
        policy = jax.nn.softmax(logits)
        system = jnp.eye(states) - DISCOUNT * jnp.einsum("sa,san->sn", policy, P)
        return jnp.linalg.solve(system, (policy * w.rewards).sum(-1))[0]

    def step(state, key, n):
        return (state[0] + size(n) * jax.grad(objective)(state[0]),)

    return (jnp.zeros(w.rewards.shape),), step, lambda state: jax.nn.softmax(state[0])
