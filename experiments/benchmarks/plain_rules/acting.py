"""Bandits and environments."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import random

from .common import (
    LAM,
    best_at_random,
    draw,
    first,
    size,
    soft,
)


def bandit(w, kind):
    def step(state, key, n):
        successes, plays = state
        key, other = random.split(key)
        means = successes / jnp.maximum(plays, 1)
        if kind == "ucb1":
            bonus = jnp.sqrt(2 * jnp.log(jnp.maximum(n, 1)) / jnp.maximum(plays, 1))
            a = best_at_random(other, jnp.where(plays > 0, means + bonus, jnp.inf))
        elif kind == "thompson":
            a = random.beta(other, 1 + successes, 1 + plays - successes).argmax()
        else:
            a = draw(
                other, soft(means, jnp.minimum(1, 0.2 * len(means) / (0.1**2 * (n + 1)))).cumsum()
            )
        return successes.at[a].add(random.bernoulli(key, w.arms[a])), plays.at[a].add(1)

    return tuple(jnp.zeros((2, len(w.arms)))), step, lambda x: (x[0] / jnp.maximum(x[1], 1))[None]


def car_sarsa(w, car, features):
    def step(state, key, n):
        weights, z, place, x, a, elapsed = state
        keys = random.split(key, 3)
        place, _, r, has_ended, *_ = car.step(None, place, a, car.default_params)
        y = features(place)
        b = draw(keys[0], soft(weights @ y).cumsum())
        z = (LAM * z).at[a].add(x)
        weights += size(n) * (r + ~has_ended * (weights[b] @ y) - weights[a] @ x) * z
        is_over, start = has_ended | (elapsed == 999), car.reset(keys[1], None)[0]
        fresh = (
            0 * z,
            start,
            features(start),
            draw(keys[2], soft(weights @ features(start)).cumsum()),
            0,
        )
        return weights, *jax.tree.map(
            partial(jnp.where, is_over), fresh, (z, place, y, b, elapsed + 1)
        )

    place = jnp.array([-0.5, 0])
    return (*jnp.zeros((2, 3, len(features(place)))), place, features(place), 0, 0), step, first
