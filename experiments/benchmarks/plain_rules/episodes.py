"""Episodes, each padded to the time limit."""

import jax
import jax.numpy as jnp
from jax import lax, random

from .common import (
    DISCOUNT,
    ENDING,
    TIME_LIMIT,
    draw,
    first,
    move,
    size,
    soft,
)


def episode(w, key, policy):
    def step(carry, key):
        s, is_alive = carry
        keys = random.split(key, 3)
        a = draw(keys[0], policy(s).cumsum())
        r, following = move(w, keys[1], s, a)
        return (following, is_alive & (random.uniform(keys[2]) > ENDING)), (
            s,
            a,
            r * is_alive,
            is_alive,
        )

    _, (s, a, r, is_alive) = lax.scan(step, (0, True), random.split(key, TIME_LIMIT))
    _, returns = lax.scan(lambda total, r: (r + DISCOUNT * total,) * 2, 0.0, r, reverse=True)
    return s, a, returns, is_alive


def monte_carlo(w, kind):
    actions, length = w.rewards.shape[1], (1 - (1 - ENDING) ** TIME_LIMIT) / ENDING

    def step(state, key, n):
        table, counts = state

        def policy(s):
            if kind == "reinforce":
                return jax.nn.softmax(table[s])
            return soft(table[s]) if kind == "control" else jnp.full(actions, 1 / actions)

        s, a, returns, is_alive = episode(w, key, policy)
        if kind == "gradient":
            return table + size(n) * (is_alive * (returns - w.features[s] @ table)) @ w.features[
                s
            ], counts
        if kind == "reinforce":
            scores = jax.nn.one_hot(a, actions) - jax.nn.softmax(table[s])
            weights = size(n) * DISCOUNT ** jnp.arange(TIME_LIMIT) * returns
            return table.at[s].add(weights[:, None] * scores), counts
        entry, name = ((s, a), s * actions + a) if kind == "control" else ((s,), s)
        is_first = is_alive & ~jnp.tril(name[:, None] == name, -1).any(-1)
        counts = counts.at[entry].add(is_first)
        return table.at[entry].add(
            is_first * (returns - table[entry]) / jnp.maximum(counts[entry], 1)
        ), counts

    shape = {"values": w.rewards.shape[:1], "gradient": w.features.shape[1:]}.get(
        kind, w.rewards.shape
    )
    estimate = (lambda state: jax.nn.softmax(state[0])) if kind == "reinforce" else first
    return tuple(jnp.zeros((2, *shape))), step, estimate, length
