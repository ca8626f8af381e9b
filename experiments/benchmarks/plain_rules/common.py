"""The workload, its sampling, and the scan that runs a rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, random

DISCOUNT, LAM, EPSILON, N_STEPS, SAMPLES, ENDING, TIME_LIMIT = 0.9, 0.7, 0.1, 5, 20, 0.08, 64
OFFSET, POWER, FAST_POWER = 100.0, 0.7, 0.6


class Workload(NamedTuple):
    cdf: jax.Array  # [state, action, outcome]
    successors: jax.Array
    rewards: jax.Array  # [state, action]
    features: jax.Array  # [state, feature]
    target: jax.Array  # the policy that off-policy methods evaluate
    drift: jax.Array  # of the root problem, whose loss is x' drift x / -2
    arms: jax.Array


def size(n):
    return (n + OFFSET) ** -POWER


def fast(n):
    return (n + OFFSET) ** -FAST_POWER


def draw(key, cdf):
    return jnp.minimum((cdf < random.uniform(key)).sum(), len(cdf) - 1)


def move(w, key, s, a):
    return w.rewards[s, a], w.successors[s, a, draw(key, w.cdf[s, a])]


def uniform_move(w, key, s):
    first, second = random.split(key)
    a = random.randint(first, (), 0, w.rewards.shape[1])
    return a, *move(w, second, s, a)


def best_at_random(key, values):
    return draw(key, jnp.cumsum(is_best := values == values.max()) / is_best.sum())


def soft(values, epsilon=EPSILON):
    is_best = values == values.max()
    return epsilon / len(values) + (1 - epsilon) * is_best / is_best.sum()


def first(state):
    return state[0]


def scanned(rule, w, key, steps):
    start, step, estimate, *length = rule(w)
    stride = length[0] if length else 1  # the mean number of transitions in one step of the scan

    def body(state, n):
        return step(state, random.fold_in(key, n), n * stride), None

    return estimate(lax.scan(body, start, jnp.arange(round(steps / stride)))[0])
