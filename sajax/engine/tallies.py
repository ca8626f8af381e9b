"""Figures that come from a run's path, and not from its estimate."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from sajax._checks import Array
from sajax._indexing import read
from sajax.algorithms.base import State
from sajax.algorithms.gains.base import SUM, Gain
from sajax.algorithms.gains.summing import Compensation
from sajax.algorithms.wrappers import Wrapper
from sajax.algorithms.writes import Assign, Increment, Write
from sajax.engine.jobs import StateMetric
from sajax.models.transition import Transition

_RECENCY = 10  # a recent mean leans on about the last 1 / _RECENCY of the run


class Tally(StateMetric):
    """A metric that keeps arrays beside the algorithm's. Its value is the one named `self.name`."""

    @property
    def name(self) -> str:
        return f"tally of {type(self).__name__}"

    def initial(self) -> dict[str, Any]:
        return {self.name: 0.0}

    def gains(self) -> dict[str, Gain]:
        return {}

    def writes(self, state: State, t: Transition, td_error: Any) -> dict[str, Write]:
        raise NotImplementedError

    def __call__(self, state: State) -> jax.Array:
        return state[self.name]

    def recent_mean(self, state: State, value: jax.Array) -> dict[str, Write]:
        weight = _RECENCY / (state.step.as_float() + _RECENCY)
        return {self.name: Increment(weight * (value - state[self.name]))}


class Regret(Tally):
    """The sum of the gaps `V*[s] - Q*[s, a]` of the actions taken."""

    gaps: Array

    def gains(self) -> dict[str, Gain]:
        is_single = jax.dtypes.result_type(float) == jnp.float32
        return {self.name: Compensation(SUM) if is_single else SUM}

    def writes(self, state: State, t: Transition, td_error: Any) -> dict[str, Write]:
        return {self.name: Increment(read(self.gaps, t.state, t.action))}


class EpisodeReturn(Tally):
    """The undiscounted return of the last episode to have ended; NaN until one has."""

    def initial(self) -> dict[str, Any]:
        return {self.name: jnp.nan, "tally so far": 0.0}

    def writes(self, state: State, t: Transition, td_error: Any) -> dict[str, Write]:
        total = state["tally so far"] + t.reward
        so_far = jnp.where(t.ended, 0, total)
        return {self.name: Assign(total, where=t.ended), "tally so far": Assign(so_far)}


class RecentReward(Tally):
    def writes(self, state: State, t: Transition, td_error: Any) -> dict[str, Write]:
        return self.recent_mean(state, t.reward)


class RecentTDError(Tally):
    def writes(self, state: State, t: Transition, td_error: Any) -> dict[str, Write]:
        return self.recent_mean(state, td_error**2)


class Tallied(Wrapper):
    tallies: tuple[Tally, ...] = eqx.field(default=())

    def initial(self, spaces: Any) -> Mapping[str, Any]:
        own = {name: x for tally in self.tallies for name, x in tally.initial().items()}
        return {**self.algorithm.initial(spaces), **own}

    def gains(self) -> dict[str, Gain]:
        own = {name: gain for tally in self.tallies for name, gain in tally.gains().items()}
        return {**self.algorithm.gains(), **own}

    def propose(self, state: State, sample: Any, key: Any) -> Mapping[str, Write]:
        writes, error = dict(super().propose(state, sample, key)), self.td_error(state, sample)
        for tally in self.tallies:
            writes |= tally.writes(state, sample, error)
        return writes
