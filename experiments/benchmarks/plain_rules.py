"""Each algorithm as a researcher would write it in plain JAX: one run as a `scan`, to be vmapped.

A rule takes the workload, and returns its first state, its step and its estimate. Steps are
`size(n)`, and `fast(n)` for a second time scale.
"""

from functools import partial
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


# Stochastic approximation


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


# Prediction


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


# Control


def sarsa(w, kind):
    def step(state, key, n):
        q, memory, s, a = state
        key, other = random.split(key)
        r, following = move(w, key, s, a)
        policy = soft(q[following])
        b = draw(other, policy.cumsum())
        value = {"expected": policy @ q[following], "watkins": q[following].max()}.get(
            kind, q[following, b]
        )
        delta = r + DISCOUNT * value - q[s, a]
        if kind in ("trace", "watkins"):
            z = memory.at[s, a].add(1)
            return (
                q + size(n) * delta * z,
                DISCOUNT * LAM * (q[following, b] == value) * z,
                following,
                b,
            )
        return q.at[s, a].add(size(memory[s, a]) * delta), memory.at[s, a].add(1), following, b

    return (*jnp.zeros((2, *w.rewards.shape)), 0, 0), step, first


def q_learning(w, kind):
    def step(state, key, n):
        q, visits, s = state
        key, other = random.split(key)
        (a, r, following), i = uniform_move(w, key, s), 0
        if kind == "double":
            i = random.bernoulli(other).astype(int)
            target = r + DISCOUNT * q[1 - i, following, q[i, following].argmax()]
        else:
            target = r + q[0, following].max() - q[0, 0].max()
        q = q.at[i, s, a].add(size(visits[i, s, a]) * (target - q[i, s, a]))
        return q, visits.at[i, s, a].add(1), following

    return (
        (*jnp.zeros((2, 1 + (kind == "double"), *w.rewards.shape)), 0),
        step,
        lambda x: x[0].mean(0),
    )


def linear_q(w):
    def step(state, key, n):
        weights, s = state
        a, r, following = uniform_move(w, key, s)
        delta = r + DISCOUNT * (weights @ w.features[following]).max() - weights[a] @ w.features[s]
        return weights.at[a].add(size(n) * delta * w.features[s]), following

    return (jnp.zeros((w.rewards.shape[1], w.features.shape[1])), 0), step, first


def zap_q(w):
    d, actions = w.rewards.size, w.rewards.shape[1]

    def step(state, key, n):
        q, A, s = state
        a, r, following = uniform_move(w, key, s)
        x = jax.nn.one_hot(s * actions + a, d)
        greedy = following * actions + q.reshape(-1, actions)[following].argmax()
        slope = DISCOUNT * jax.nn.one_hot(greedy, d) - x
        A += (n + 2.0) ** -0.85 * (jnp.outer(x, slope) - A)
        return q - jnp.linalg.solve(A, x) * (r + slope @ q) / (n + 2), A, following

    return (jnp.zeros(d), -jnp.eye(d), 0), step, lambda state: state[0].reshape(-1, actions)


def successors_of_all(w, key):
    outcomes = (w.cdf < random.uniform(key, (*w.rewards.shape, 1))).sum(-1, keepdims=True)
    return jnp.take_along_axis(w.successors, outcomes, -1, mode="clip")[..., 0]


def speedy_q(w):
    def step(state, key, n):
        q, following = state[0], successors_of_all(w, key)
        new_target, old_target = (w.rewards + DISCOUNT * x.max(-1)[following] for x in state)
        return q + (old_target - q) / (n + 1) + n / (n + 1) * (new_target - old_target), q

    return (jnp.zeros(w.rewards.shape),) * 2, step, first


def empirical_value_iteration(w):
    def step(state, key, n):
        following = jax.vmap(partial(successors_of_all, w))(random.split(key, SAMPLES))
        return (w.rewards + DISCOUNT * state[0].max(-1)[following].mean(0),)

    return (jnp.zeros(w.rewards.shape),), step, first, SAMPLES


def empirical_policy_iteration(w):
    """One rollout of SAMPLES steps from each state, and as many samples of each pair."""

    def step(state, key, n):
        def roll(carry, key):
            s, total, weight = carry
            keys = random.split(key, (2, len(s)))
            a = jax.vmap(draw)(keys[0], state[0][s].cumsum(-1))
            r, s = jax.vmap(partial(move, w))(keys[1], s, a)
            return (s, total + weight * r, weight * DISCOUNT), None

        keys, states = random.split(key, (2, SAMPLES)), jnp.arange(len(w.cdf))
        (_, v, _), _ = lax.scan(roll, (states, jnp.zeros(len(states)), 1.0), keys[0])
        q = w.rewards + DISCOUNT * v[jax.vmap(partial(successors_of_all, w))(keys[1])].mean(0)
        return (jax.nn.one_hot(q.argmax(-1), q.shape[1]),)

    return (jnp.full(w.rewards.shape, 1 / w.rewards.shape[1]),), step, first, 2 * SAMPLES


def planned(w, counts, is_known, default, q):
    chances = counts / jnp.maximum(counts.sum(-1, keepdims=True), 1)

    def sweep(carry):
        q = jnp.where(
            is_known,
            w.rewards + DISCOUNT * (chances * carry[0].max(-1)[w.successors]).sum(-1),
            default,
        )
        return q, jnp.abs(q - carry[0]).max()

    return lax.while_loop(lambda carry: carry[1] > 1e-9, sweep, (q, jnp.inf))[0]


def plug_in(w):
    def step(state, key, n):
        counts, s = state
        key, other = random.split(key)
        a = random.randint(other, (), 0, w.rewards.shape[1])
        k = draw(key, w.cdf[s, a])
        return counts.at[s, a, k].add(1), w.successors[s, a, k]

    def estimate(state):
        return planned(w, state[0], state[0].sum(-1) > 0, 0, jnp.zeros(w.rewards.shape))

    return (jnp.zeros(w.cdf.shape), 0), step, estimate


def r_max(w):
    largest = w.rewards.max() / (1 - DISCOUNT)

    def step(state, key, n):
        q, counts, s = state
        key, other = random.split(key)
        a = best_at_random(other, q[s])
        k, seen = draw(key, w.cdf[s, a]), counts[s, a].sum()
        counts = counts.at[s, a, k].add(seen < SAMPLES)
        replan = partial(planned, w, counts, counts.sum(-1) >= SAMPLES, largest)
        return lax.cond(seen == SAMPLES - 1, replan, lambda q: q, q), counts, w.successors[s, a, k]

    def estimate(state):
        return jax.vmap(partial(soft, epsilon=0))(state[0])

    return (jnp.full(w.rewards.shape, largest), jnp.zeros(w.cdf.shape), 0), step, estimate


# Episodes, each padded to the time limit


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


# Policy search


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


# Bandits and environments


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
