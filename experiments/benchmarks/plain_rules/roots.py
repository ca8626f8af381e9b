"""Stochastic approximation."""

import jax
import jax.numpy as jnp
from jax import random

from .common import (
    fast,
    first,
    size,
)


def root_finding(w, kind):
    d = len(w.drift)

    def loss(x, noise):
        return x @ w.drift @ x / -2 + noise

    def step(state, key, n):
        x, first_memory, second_memory = state
        key, other = random.split(key)
        field, width = w.drift @ x + random.normal(key, (d,)), (n + 1.0) ** (-1 / 6)
        if kind == "kiefer_wolfowitz":
            points = x + width * jnp.concatenate([jnp.eye(d), -jnp.eye(d)])
            up, down = jax.vmap(loss)(points, random.normal(key, (2 * d,))).reshape(2, d)
            field = (down - up) / (2 * width)
        elif kind == "spsa":
            signs, noise = random.rademacher(other, (d,), float), random.normal(key, (2,))
            change = loss(x - width * signs, noise[0]) - loss(x + width * signs, noise[1])
            field = change / (2 * width) * signs
        elif kind == "asynchronous":
            i = random.randint(other, (), 0, d)
            x = x.at[i].add(size(first_memory[i]) * field[i])
            return x, first_memory.at[i].add(1), second_memory
        elif kind == "adam":
            first_memory = 0.9 * first_memory + 0.1 * field
            second_memory = 0.999 * second_memory + 0.001 * field**2
            spread = jnp.sqrt(second_memory / (1 - 0.999 ** (n + 1.0))) + 1e-8
            field = first_memory / (1 - 0.9 ** (n + 1.0)) / spread
        x = x + field * (
            jnp.where(jnp.arange(d) == 0, fast(n), size(n)) if kind == "two_scales" else size(n)
        )
        if kind == "ball":
            x = x / jnp.maximum(jnp.linalg.norm(x), 1)
        return x, first_memory, second_memory

    start = jnp.ones(d) / (jnp.sqrt(d) if kind == "ball" else 1)
    return (start, jnp.zeros(d), jnp.zeros(d)), step, first


def zap_root(w):
    def step(state, key, n):
        x, A = state
        A += (n + 2.0) ** -0.85 * (w.drift - A)
        return x - jnp.linalg.solve(A, w.drift @ x + random.normal(key, x.shape)) / (n + 2), A

    return (jnp.ones(len(w.drift)), -jnp.abs(w.drift).max() * jnp.eye(len(w.drift))), step, first
