"""Algorithms that back up every pair at once, from fresh samples of each."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._indexing import read
from sajax.algorithms.base import Meaning, Problem, State, Writes, table_shape
from sajax.algorithms.control import Control
from sajax.algorithms.exploration import as_policy, mask_memory, require_cover
from sajax.algorithms.gains.base import SUM, Gain
from sajax.algorithms.writes import Assign, Increment, per_place
from sajax.exact.policies import best, greedy
from sajax.models.environment import Environment
from sajax.models.mdp import MDP
from sajax.models.recording import Recording
from sajax.models.transition import Transition
from sajax.schedules import Power, Schedule, ScheduleLike, as_schedule


class _Rounds(Control):
    """A round ends once each recurring pair has its quota of targets `r + discount * v[s']`.

    Under synchronous sampling each step gives every pair one. Along a path, those beyond the quota
    are dropped, since how many there are depends on where they lead.
    """

    def follow(self, behaviour: Any, start: Any) -> None:
        """Set the fields."""
        self.represent(start=start)
        self.behaviour = as_policy("behaviour", behaviour)

    @abc.abstractmethod
    def first_values(self, q: jax.Array, allowed: Any) -> dict[str, Any]:
        """Arrays of its own, among them "v", which may have several values for each state."""

    @abc.abstractmethod
    def quota(self, state: State) -> Any: ...

    @abc.abstractmethod
    def back_up(self, state: State, means: jax.Array, is_seen: jax.Array) -> Writes:
        """The writes at the end of a round, from each pair's mean target."""

    def initial(self, spaces: Any) -> dict[str, Any]:
        shape, q = table_shape(self, spaces), self.first_weights(spaces)
        arrays = {"q": q} | mask_memory(spaces) | self.first_values(q, spaces.allowed)
        known = [mask for mask in (spaces.recurring, spaces.allowed) if mask is not None]
        recurring = jnp.asarray(known[0]) if known else jnp.ones(shape, bool)
        return (
            arrays
            | {
                "round": 0.0,
                "recurring": recurring,
                "short": recurring.sum(dtype=jnp.int32)[None],  # the pairs that lack their quota
                "counts": jnp.zeros(shape, jnp.int32),
                "totals": jnp.zeros(shape + arrays["v"].shape[1:]),
            }
        )

    def gains(self) -> dict[str, Gain]:
        return {"q": SUM}

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        t, pair, quota = sample, sample[:2], self.quota(state)
        count = read(state["counts"], *pair)
        fills = (count + 1 == quota) & read(state["recurring"], *pair)
        target = t.reward + t.discount * read(state["v"], t.next_state)
        return {
            "counts": Increment(1, pair, count < quota),
            "totals": Increment(target, pair, count < quota),
            "short": Increment(-1, 0, fills),
        }

    def most_settles(self, state: State) -> int:
        return 1

    def must_settle(self, state: State) -> jax.Array:
        return state["short"][0] == 0

    def settle(self, state: State) -> Writes:
        counts, totals = state["counts"], state["totals"]
        means = totals / per_place(jnp.maximum(counts, 1).astype(float), totals)
        return {
            "round": Increment(1),
            "short": Assign(jnp.maximum(state["recurring"].sum(dtype=jnp.int32), 1)),
            "counts": Assign(0),
            "totals": Assign(0),
        } | self.back_up(state, means, counts > 0)

    def spaces_of(self, problem: Any, sampling: str) -> Any:
        spaces = super().spaces_of(problem, sampling)
        if isinstance(problem, Recording):
            recurring = np.zeros(table_shape(self, spaces), bool)
            recurring[problem.log.transitions[:2]] = True
        elif isinstance(problem, MDP):
            from sajax.models.visits import Visits

            if checks.is_traced(problem, policy := self.fixed_policy(problem)):
                raise TypeError(
                    f"{type(self).__name__} must know which pairs it samples; close over the MDP "
                    "and the behaviour instead of passing them through jit or vmap"
                )
            visits = Visits(problem, policy, sampling)
            recurring = visits.pairs & ~visits.abandoned[:, None]
        else:
            return spaces
        return dataclasses.replace(spaces, recurring=recurring)

    def check(self, problem: Any, sampling: str) -> None:
        from sajax.models.visits import Visits

        rule = f"{type(self).__name__} waits in each round for a sample of every pair"
        if isinstance(problem, Recording) and sampling == "markov":
            raise ValueError(
                f"{rule}, which a log in order may not bring again; use sampling='iid'"
            )
        if isinstance(problem, Environment):
            raise ValueError(f"{rule}, and an environment does not tell which can occur")
        if (
            isinstance(problem, MDP)
            and not Visits(problem, self.fixed_policy(problem), sampling).is_ergodic
        ):
            raise ValueError(
                f"{rule}, but a path stays in one closed set of states; use sampling='synchronous'"
            )

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray | None:
        return self.table_limit(problem, sampling)


class SpeedyQLearning(_Rounds):
    """Q-learning with a step near 1 on the change of its target. The estimate is the table Q.

        Q += alpha * (T(old Q) - Q) + (1 - alpha) * (T(Q) - T(old Q))

    T is the Bellman backup from one sample of each pair, and old Q is that of the round before. A
    round is one synchronous step, or lasts until a path has met every pair. With the default
    steps, Q is within O(1 / sqrt(k)) of Q* after k rounds, a rate that Q-learning misses with them.

    Args:
        step_size: alpha, as a function of the round; by default `Power(power=1)`.
        behaviour: a fixed policy; by default uniform.

    Azar, Munos, Ghavamzadeh and Kappen, "Speedy Q-Learning", NeurIPS 2011.

    >>> import sajax as sj
    >>> algorithm, t = sj.SpeedyQLearning(), sj.Transition(0, 0, 1.0, 0.5, 0)
    >>> state = algorithm.update(algorithm.update(algorithm.init(sj.Spaces(1)), t), t)
    >>> print(algorithm.estimate(state).round(5))
    [[1.25]]
    """

    step_size: Schedule

    def __init__(
        self, step_size: ScheduleLike | None = None, behaviour: Any = None, start: Any = 0.0
    ) -> None:
        self.follow(behaviour, start)
        self.step_size = as_schedule(
            "step_size", Power(power=1) if step_size is None else step_size
        )

    def first_values(self, q: jax.Array, allowed: Any) -> dict[str, Any]:
        return {"v": jnp.stack([best(q, allowed)] * 2, -1)}

    def quota(self, state: State) -> int:
        return 1

    def back_up(self, state: State, means: jax.Array, is_seen: jax.Array) -> Writes:
        alpha, new, old = self.step_size(state["round"]), means[..., 0], means[..., 1]
        change = jnp.where(is_seen, alpha * (old - state["q"]) + (1 - alpha) * (new - old), 0)
        v = best(state["q"] + change, state.arrays.get("allowed"))
        return {"q": Increment(change), "v": Assign(jnp.stack([v, state["v"][:, 0]], -1))}


class EmpiricalValueIteration(_Rounds):
    """Value iteration on fresh samples. The estimate is the table Q.

        Q[s, a] = the mean of r + discount * max(Q[s']) over N new samples of the pair

    With `growth=0`, N is fixed, and Q keeps fluctuating about Q* by O(1 / sqrt(N)). Otherwise it
    converges to Q*. Under synchronous sampling an iteration takes N steps.

    Args:
        samples: N in the first iteration.
        growth: iteration k has `1 + growth * k` times as many.
        behaviour: a fixed policy; by default uniform.

    Haskell, Jain and Kalathil, "Empirical Dynamic Programming", Mathematics of Operations
    Research 41, 2016.

    >>> import sajax as sj
    >>> algorithm = sj.EmpiricalValueIteration(samples=2)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1)), sj.Transition(0, 0, 1.0, 0.5, 0))
    >>> algorithm.estimate(algorithm.update(state, sj.Transition(0, 0, 4.0, 0.5, 0))).tolist()
    [[2.5]]
    """

    samples: Scalar
    growth: Scalar

    def __init__(
        self, samples: int = 10, growth: Scalar = 0.01, behaviour: Any = None, start: Any = 0.0
    ) -> None:
        self.follow(behaviour, start)
        self.samples, self.growth = (
            checks.count("samples", samples),
            checks.number("growth", growth, 0),
        )

    def first_values(self, q: jax.Array, allowed: Any) -> dict[str, Any]:
        return {"v": best(q, allowed)}

    def quota(self, state: State) -> jax.Array:
        return _grown(self.samples, self.growth * state["round"])

    def back_up(self, state: State, means: jax.Array, is_seen: jax.Array) -> Writes:
        q = jnp.where(is_seen, means, state["q"])
        return {"q": Increment(q - state["q"]), "v": Assign(best(q, state.arrays.get("allowed")))}


class EmpiricalPolicyIteration(_Rounds):
    """Policy iteration on fresh samples, from the uniform policy. The estimate is the policy.

        v[s] = the mean return of `rollouts` rollouts of `horizon` steps from s
        policy = greedy for the mean of r + discount * v[s'] over `samples` new samples of each pair

    Rollouts are built from their ends, one step a round, so those from different states merge. An
    iteration takes `rollouts * horizon + samples` synchronous steps. Cutting a rollout off costs
    at most `discount^horizon` of the largest value. With `growth` above 0 it tends to the optimum.

    Args:
        growth: iteration k has `1 + growth * k` times the three counts.
        behaviour: a fixed policy that takes every action; by default uniform.

    Haskell, Jain and Kalathil, "Empirical Dynamic Programming", Mathematics of Operations
    Research 41, 2016.

    >>> import sajax as sj
    >>> algorithm = sj.EmpiricalPolicyIteration(samples=1, rollouts=1, horizon=1)
    >>> bandit = sj.problems.bernoulli_bandit([0, 1])
    >>> sj.run(algorithm, bandit, jax.random.key(0), 2, sampling="synchronous").final.tolist()
    [[0.0, 1.0]]
    """

    samples: Scalar
    rollouts: Scalar
    horizon: Scalar
    growth: Scalar

    def __init__(
        self,
        samples: int = 20,
        rollouts: int = 5,
        horizon: int = 20,
        growth: Scalar = 0.25,
        behaviour: Any = None,
    ) -> None:
        self.follow(behaviour, 0.0)
        self.samples, self.rollouts = (
            checks.count("samples", samples),
            checks.count("rollouts", rollouts),
        )
        self.horizon, self.growth = (
            checks.count("horizon", horizon),
            checks.number("growth", growth, 0),
        )

    def first_values(self, q: jax.Array, allowed: Any) -> dict[str, Any]:
        counters = dict.fromkeys(["depth", "rolled"], jnp.int32(0))
        return dict.fromkeys(["v", "returns"], jnp.zeros(len(q))) | counters

    def _size(self, state: State, first: Scalar) -> jax.Array:
        return _grown(first, self.growth * state["round"])

    def _is_improving(self, state: State) -> jax.Array:
        return state["rolled"] == self._size(state, self.rollouts)

    def quota(self, state: State) -> jax.Array:
        return jnp.where(self._is_improving(state), self._size(state, self.samples), 1)

    def back_up(self, state: State, means: jax.Array, is_seen: jax.Array) -> Writes:
        """Here "round" counts only the rounds that improve the policy."""
        improves, longer = self._is_improving(state), (self.estimate(state) * means).sum(-1)
        is_whole = ~improves & (state["depth"] + 1 == self._size(state, self.horizon))
        rolled = state["rolled"] + is_whole.astype(jnp.int32)
        returns = state["returns"] + jnp.where(is_whole, longer, 0)
        is_evaluated = rolled == self._size(state, self.rollouts)
        v = jnp.where(
            is_evaluated, returns / jnp.maximum(rolled, 1), jnp.where(is_whole, 0, longer)
        )
        arrays = {"v": v, "returns": returns, "rolled": rolled}
        arrays["depth"] = jnp.where(is_whole, 0, state["depth"] + 1)
        return {name: Assign(jnp.where(improves, 0, value)) for name, value in arrays.items()} | {
            "q": Increment(jnp.where(is_seen, means - state["q"], 0), where=improves),
            "round": Increment(improves),
        }

    def estimate(self, state: State) -> jax.Array:
        return greedy(state["q"], state.arrays.get("allowed"))

    def check(self, problem: Any, sampling: str) -> None:
        super().check(problem, sampling)
        require_cover(problem, problem.as_policy(), self.fixed_policy(problem), sampling)

    def meaning(self, problem: Problem) -> Meaning:
        return "policy"

    def exact_limit(self, problem: MDP, sampling: str) -> None:
        raise ValueError("several policies may be optimal")


def _grown(first: Scalar, share: Any) -> jax.Array:
    # The nudge makes a whole number come out alike in every precision.
    return jnp.minimum(first * (1 + share) * (1 + 1e-6), 2**30).astype(jnp.int32)
