"""A buffer that holds one episode, and gives its steps back from the end, with their returns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._indexing import read
from sajax.algorithms.base import Algorithm, State, Writes
from sajax.algorithms.writes import Assign
from sajax.models.environment import Environment
from sajax.models.mdp import MDP
from sajax.models.recording import Recording
from sajax.models.transition import Spaces, Transition

LONGEST = 2**20
_UNKNOWN = 2**14  # steps, where the policy changes or the model is not known
_MEAN_LENGTHS = 40  # an episode outlasts that many with a chance of about e^-40


def as_length(value: Any) -> int | None:
    return None if value is None else checks.integer("longest_episode", value, 1, 2**26)


def first_arrays(spaces: Spaces, length: int | None, **notes: Any) -> dict[str, Any]:
    """An empty buffer. `notes` has an example of whatever else is kept of each step."""
    length = length or spaces.longest_episode or _UNKNOWN
    columns = {"state": spaces.some_state(), "reward": 0.0, "discount": 0.0} | notes
    arrays = {name: jnp.asarray(example) for name, example in columns.items()}
    return {
        f"episode_{name}": jnp.zeros((length, *x.shape), x.dtype) for name, x in arrays.items()
    } | {
        "length": jnp.int32(0),
        "unread": jnp.int32(0),
        "return": 0.0,
        "overflowed": False,
    }


def append(state: State, t: Transition, following: Any, **notes: Any) -> Writes:
    """Keep a step. If it ends the episode, `following` stands for the rest of the return."""
    size, columns = len(state["episode_state"]), {"state": t.state, "reward": t.reward}
    place = jnp.minimum(state["length"], size - 1)
    columns |= {"discount": t.discount} | notes
    writes: Writes = {f"episode_{name}": Assign(value, place) for name, value in columns.items()}
    return writes | {
        "length": Assign(jnp.where(t.ended, 0, place + 1)),
        "unread": Assign(jnp.where(t.ended, place + 1, 0)),
        "return": Assign(following),
        "overflowed": Assign(state["overflowed"] | (state["length"] == size)),
    }


def last_unread(state: State) -> tuple[dict[str, jax.Array], Writes]:
    """What was kept of that step with its "return", and the writes that move on from it."""
    place = jnp.maximum(state["unread"] - 1, 0)
    step = {
        name.removeprefix("episode_"): read(array, place)
        for name, array in state.arrays.items()
        if name.startswith("episode_")
    }
    step["return"] = step["reward"] + step["discount"] * state["return"]
    return step, {"unread": Assign(place), "return": Assign(step["return"])}


class Episodic(Algorithm):
    """Learns from whole episodes. One that outgrows the buffer makes the estimate NaN."""

    @property
    def needs_path(self) -> bool:
        return True

    def most_settles(self, state: State) -> int:
        return len(state["episode_state"])

    def must_settle(self, state: State) -> jax.Array:
        return state["unread"] > 0

    def has_overflowed(self, state: State) -> jax.Array:
        return state["overflowed"]

    def accepted(self, state: State, sample: Any) -> Any:
        t = super().accepted(state, sample)
        return t._replace(ended=t.ended | (t.discount == 0)) if isinstance(t, Transition) else t

    def unless_overflowed(self, state: State, estimate: jax.Array) -> jax.Array:
        return jnp.where(state["overflowed"], jnp.nan, estimate)

    def spaces_of(self, problem: Any, sampling: str) -> Any:
        spaces = super().spaces_of(problem, sampling)
        if not isinstance(spaces, Spaces):
            return spaces
        return dataclasses.replace(spaces, longest_episode=self._longest(problem))

    def _longest(self, problem: MDP | Environment | Recording) -> int:
        """A length that an episode will all but certainly not pass."""
        if isinstance(problem, Recording):
            ends = np.flatnonzero(np.append(problem.log.transitions.ended[:-1], True))
            return int(np.diff(ends, prepend=-1).max())
        limit = problem.time_limit if isinstance(problem, MDP) else problem.step_limit
        if limit is not None and not checks.is_traced(limit):
            return min(int(limit), LONGEST)
        policy = self.fixed_policy(problem)
        if not isinstance(problem, MDP) or checks.is_traced(problem, policy):
            return _UNKNOWN
        from sajax.models.visits import Visits

        length = min(_MEAN_LENGTHS * Visits(problem, policy).longest_mean_episode(), LONGEST)
        length = 1 << (int(length) - 1).bit_length()
        return max(length, _UNKNOWN) if policy is None else length


def require_ends(algorithm: Algorithm, problem: Any, *, may_be_cut: bool) -> None:
    """Refuse a problem whose episodes may not end or, unless `may_be_cut`, never terminate."""
    name = type(algorithm).__name__
    if isinstance(problem, Recording) and not problem.is_episodic:
        raise ValueError(f"{name} learns from whole episodes, but none ends in the log")
    if not isinstance(problem, MDP):
        return
    from sajax.models.visits import Visits

    visits = Visits(problem, algorithm.fixed_policy(problem))
    if problem.time_limit is None and visits.trapping.any():
        raise ValueError(
            f"{name} learns from whole episodes, but from state "
            f"{problem.states[int(np.argmax(visits.trapping))]!r} the problem never ends; "
            "mark terminal states, or use a TD method"
        )
    if not may_be_cut and not visits.ending[visits.states].any():
        raise ValueError(
            f"{name} learns from whole returns, but the problem never ends other than by its time "
            "limit; use a TD method"
        )
