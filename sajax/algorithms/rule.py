"""A user's own update, from one function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from sajax import _checks as checks
from sajax._checks import Array
from sajax._indexing import read
from sajax._trees import Iterate, Packed, array_of, iterate
from sajax.algorithms.base import Algorithm, Meaning, Problem, State
from sajax.algorithms.exploration import (
    Behaviour,
    Exploration,
    allowed_at,
    as_behaviour,
    fixed,
    mask_memory,
)
from sajax.algorithms.gains.base import CLOCKS, Clock, Gain
from sajax.algorithms.gains.step_sizes import StepSize, as_step_size, gain_of
from sajax.algorithms.writes import Increment, Write
from sajax.models.mdp import MDP
from sajax.models.transition import Spaces
from sajax.schedules import Power


class Rule(Algorithm):
    """`x += alpha * direction(x, sample, **params)`. Its limit is the root of its mean field.

    Args:
        direction: returns an array like x, or an `Increment` for part of it. The sample is a
            `Transition`, or a root problem's noisy field at x. A `key` argument gets a JAX key.
        start: the first x, an array or a pytree. A shape (states, actions) is taken for Q, and
            (states,) for V.
        step_size: a schedule, `Zap()` or an optax optimiser; by default `Power()`.
        params: keyword arguments of `direction`, which a grid can vary.
        clock: with "local" the schedule counts an entry's own updates, with "global" all steps.
        behaviour: a policy, `EpsilonGreedy` or `Softmax`; by default uniform over allowed actions.

    >>> import sajax as sj
    >>> def td(v, t):
    ...     return sj.Increment(t.reward + t.discount * v[t.next_state] - v[t.state], at=t.state)
    >>> mdp = sj.MDP.from_arrays([[0, 1], [1, 0]], [1, 1], discount=0.5)
    >>> sj.limit(sj.Rule(td, start=[0, 0]), mdp).round(9).tolist()
    [2.0, 2.0]
    """

    direction: Callable[..., Any] = eqx.field(static=True)
    start: Iterate
    step_size: StepSize
    behaviour: Behaviour
    params: dict[str, Array]
    clock: Clock = eqx.field(static=True)

    def __init__(
        self,
        direction: Callable[..., Any],
        start: Any,
        step_size: Any = None,
        params: Mapping[str, Any] | None = None,
        clock: Clock = "local",
        behaviour: Any = None,
    ) -> None:
        self.direction = checks.function("direction", direction)
        self.start = iterate("start", start)
        self.step_size = as_step_size("step_size", step_size, Power())
        self.params = {name: checks.finite(name, value) for name, value in (params or {}).items()}
        self.clock = checks.choice("clock", clock, CLOCKS)
        self.behaviour = as_behaviour("behaviour", behaviour)

    @property
    def needs_key(self) -> bool:
        return "key" in inspect.signature(self.direction).parameters

    def initial(self, spaces: Any) -> dict[str, Any]:
        if not isinstance(self.behaviour, Exploration):
            return {"x": self.start}
        shape = (spaces.n_states, spaces.n_actions) if isinstance(spaces, Spaces) else None
        if (given := array_of(self.start).shape) != shape:
            name = type(self.behaviour).__name__
            raise ValueError(f"{name} needs a table of shape {shape}, got {given}")
        return {"x": self.start} | mask_memory(spaces)

    def gains(self) -> dict[str, Gain]:
        return {"x": gain_of(self.step_size, self.clock)}

    def propose(self, state: State, sample: Any, key: Any) -> dict[str, Write]:
        keywords = jax.tree.map(jnp.asarray, self.params) | ({"key": key} if self.needs_key else {})
        direction = self.direction(self._point(state), sample, **keywords)
        if direction is None:
            raise TypeError("the rule's direction returned None")
        return {"x": direction if isinstance(direction, Write) else Increment(direction)}

    def _point(self, state: State) -> Any:
        return state["x"] if (form := state.form("x")) is None else form.unflatten(state["x"])

    def estimate(self, state: State) -> Any:
        return state.tree("x")

    def act(self, state: State, observation: Any) -> Any:
        if observation is None:
            return self.estimate(state)
        if not isinstance(self.behaviour, Exploration):
            raise TypeError("the behaviour is a fixed policy; read it with fixed_policy(mdp)")
        q, allowed = read(state["x"], observation), allowed_at(state, observation)
        return self.behaviour.probabilities(state.step, q, allowed)

    def fixed_policy(self, mdp: Any) -> Any:
        return fixed(mdp, self.behaviour, "behaviour")

    def meaning(self, problem: Problem) -> Meaning:
        if isinstance(problem, MDP) and not isinstance(self.start, Packed):
            shapes: dict[Any, Meaning] = {(problem.n_states,): "v", problem.action_mask.shape: "q"}
            return shapes.get(self.start.shape, "point")
        return "point"
