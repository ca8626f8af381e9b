"""Prediction."""

import jax
import jax.numpy as jnp

from .common import (
    DISCOUNT,
    LAM,
    N_STEPS,
    fast,
    first,
    size,
    uniform_move,
)


def linear_td(w, kind):
    d = w.features.shape[1]

    def step(state, key, n):
        weights, z, helper, carried, s = state
        a, r, following = uniform_move(w, key, s)
        x, y, rho = w.features[s], w.features[following], w.target[s, a] * w.target.shape[1]
        delta, decayed = r + (DISCOUNT * y - x) @ weights, DISCOUNT * LAM * z
        if kind == "true_online":
            z, change = decayed + (1 - size(n) * decayed @ x) * x, x @ weights - carried
            direction, carried = (delta + change) * z - change * x, y @ weights
        elif kind == "average":
            z = LAM * z + x
            direction = (r - carried + (y - x) @ weights) * z
            carried += fast(n) * (r - carried)
        elif kind in ("gtd2", "tdc"):
            fit = x @ helper
            direction = rho * ((delta if kind == "tdc" else fit) * x - DISCOUNT * fit * y)
            helper += fast(n) * (rho * delta - fit) * x
        else:
            z = rho * (decayed + (LAM + (1 - LAM) * (1 + carried)) * x)
            direction, carried = delta * z, DISCOUNT * rho * (1 + carried) * (kind == "emphatic")
        return weights + size(n) * direction, z, helper, carried, following

    return (*jnp.zeros((3, d)), 0.0, 0), step, first


def network_td(w, layers):
    def value(layers, x):
        (W, b), (U, c) = layers
        return (U @ jnp.tanh(W @ x + b) + c)[0]

    def step(state, key, n):
        layers, s = state
        _, r, following = uniform_move(w, key, s)
        v, gradient = jax.value_and_grad(value)(layers, w.features[s])
        delta = r + DISCOUNT * value(layers, w.features[following]) - v
        return jax.tree.map(lambda x, g: x + size(n) * delta * g, layers, gradient), following

    return (
        (layers, 0),
        step,
        lambda state: jnp.concatenate([x.ravel() for x in jax.tree.leaves(state[0])]),
    )


def n_step_td(w):
    def step(state, key, n):
        v, states, rewards, s = state
        _, r, following = uniform_move(w, key, s)
        states, rewards = jnp.append(states[1:], s), jnp.append(rewards[1:], r)
        target = DISCOUNT ** jnp.arange(N_STEPS) @ rewards + DISCOUNT**N_STEPS * v[following]
        v = v.at[states[0]].add((n >= N_STEPS - 1) * size(n) * (target - v[states[0]]))
        return v, states, rewards, following

    return (jnp.zeros(len(w.cdf)), jnp.zeros(N_STEPS, int), jnp.zeros(N_STEPS), 0), step, first


def matrix_td(w, is_zap):
    d = w.features.shape[1]

    def step(state, key, n):
        weights, A, z, s = state
        _, r, following = uniform_move(w, key, s)
        z, slope = (
            DISCOUNT * LAM * z + w.features[s],
            DISCOUNT * w.features[following] - w.features[s],
        )
        if not is_zap:
            return weights + r * z, A + jnp.outer(z, slope), z, following
        A += (n + 2.0) ** -0.85 * (jnp.outer(z, slope) - A)
        return weights - jnp.linalg.solve(A, z * (r + slope @ weights)) / (n + 2), A, z, following

    def estimate(state):
        return state[0] if is_zap else jnp.linalg.solve(-state[1], state[0])

    return (jnp.zeros(d), -1.0 * is_zap * jnp.eye(d), jnp.zeros(d), 0), step, estimate
