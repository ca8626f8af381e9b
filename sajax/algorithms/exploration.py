"""The policies that algorithms follow: fixed ones, and those that explore around action values."""

import abc
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._counts import Count
from sajax._indexing import read
from sajax.algorithms.base import State
from sajax.exact.policies import mixed, probabilities_at, softmax
from sajax.models.mdp import MDP
from sajax.models.transition import Spaces
from sajax.schedules import Constant, Schedule, ScheduleLike, as_schedule

# Probabilities, an action a state, a function of an observation, or uniform: None or "uniform".
Policy: TypeAlias = Any


class Exploration(eqx.Module):
    """A policy that follows from action values, and whose `rate` of exploring has a schedule."""

    @property
    @abc.abstractmethod
    def rate(self) -> Schedule: ...

    @abc.abstractmethod
    def under(self, rate: Any, q: Any, allowed: Any) -> jax.Array:
        """The action probabilities at one rate."""

    def probabilities(self, step: Count, q: jax.Array, allowed: Any) -> jax.Array:
        return self.under(self.rate.at_step(step), q, allowed)

    @property
    def never_explores(self) -> bool:
        return isinstance(self.rate, Constant) and bool(self.rate.value == 0)

    def final_rate(self) -> float:
        with jax.enable_x64(True):
            rate = float(self.rate(np.float64(1e300)))
        return rate if rate > 1e-15 else 0.0


class EpsilonGreedy(Exploration):
    """Act uniformly with probability `epsilon`, and otherwise greedily with ties broken at random.

    `epsilon` is a number or a schedule on the global clock, capped at 1.
    """

    epsilon: Schedule

    def __init__(self, epsilon: ScheduleLike = 0.1) -> None:
        self.epsilon = schedule = as_schedule("epsilon", epsilon)
        if isinstance(schedule, Constant):
            checks.number("epsilon", schedule.value, 0, 1)

    @property
    def rate(self) -> Schedule:
        return self.epsilon

    def under(self, rate: Any, q: Any, allowed: Any) -> jax.Array:
        return mixed(q, jnp.minimum(rate, 1), allowed)


class Softmax(Exploration):
    """Act in proportion to `exp(Q / temperature)`, which is a number or a global schedule."""

    temperature: Schedule

    def __init__(self, temperature: ScheduleLike = 1.0) -> None:
        self.temperature = schedule = as_schedule("temperature", temperature)
        if isinstance(schedule, Constant):
            checks.number("temperature", schedule.value, 0, open_low=True)

    @property
    def rate(self) -> Schedule:
        return self.temperature

    def under(self, rate: Any, q: Any, allowed: Any) -> jax.Array:
        return softmax(q, jnp.maximum(rate, 1e-30), allowed)


Behaviour: TypeAlias = Policy | Exploration
TENTH_RANDOM = EpsilonGreedy(0.1)


@jax.tree_util.register_static
class _Uniform(str):
    """The name "uniform", which `jit` can take."""


def as_policy(name: str, policy: Any) -> Policy:
    if isinstance(policy, Exploration):
        raise TypeError(
            f"{name} must be a fixed policy, since there are no action values to follow"
        )
    if isinstance(policy, type):
        raise TypeError(f"{name} is the class {policy.__name__}; call it")
    if isinstance(policy, str):
        return _Uniform(checks.choice(name, policy, ["uniform"]))
    if callable(policy):
        return checks.pytree_function(name, policy)
    return None if policy is None else checks.floats(name, policy)


def as_behaviour(name: str, behaviour: Any) -> Behaviour:
    return behaviour if isinstance(behaviour, Exploration) else as_policy(name, behaviour)


def fixed(problem: Any, behaviour: Behaviour, name: str) -> Any:
    """The policy as the problem has checked it, or None if it depends on action values."""
    if isinstance(behaviour, Exploration):
        return None
    return problem.as_policy(None if isinstance(behaviour, str) else behaviour, name)


def probabilities(behaviour: Behaviour, state: State, at: Any, q: Any, allowed: Any) -> jax.Array:
    """The action probabilities at a state whose action values, if they matter, are `q`."""
    if isinstance(behaviour, Exploration):
        return behaviour.probabilities(state.step, q, allowed)
    assert state.sizes is not None
    policy = None if isinstance(behaviour, str) else behaviour
    return probabilities_at(policy, at, state.sizes.n_actions, allowed)


def require_cover(problem: Any, target: Any, behaviour: Any, sampling: str) -> None:
    """Refuse a fixed behaviour that never takes an action which the target policy takes."""
    if behaviour is None or callable(target) or callable(behaviour):
        return
    is_missed, axes = (target > 0) & (behaviour == 0), ["state", "action"]
    if isinstance(problem, MDP):
        from sajax.models.visits import Visits

        is_missed &= Visits(problem, behaviour, sampling).states[:, None]
        axes = problem.axes
    rule = "the behaviour must cover the policy, with a probability for each action of the policy's"
    checks.refuse_any(is_missed, behaviour, rule, axes)


def mask_memory(spaces: Spaces) -> dict[str, Any]:
    """What `allowed_at` reads."""
    return {} if spaces.allowed is None else {"allowed": spaces.allowed}


def allowed_at(state: State, observation: Any) -> jax.Array | None:
    return read(state["allowed"], observation) if "allowed" in state else None
