"""What algorithms that learn action values have in common."""

import abc
from typing import Any

import equinox as eqx
import jax
import numpy as np

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax.algorithms.approximators import Approximating, value_step
from sajax.algorithms.base import Meaning, Problem, State, Writes, require_spaces
from sajax.algorithms.exploration import (
    Behaviour,
    Exploration,
    allowed_at,
    as_behaviour,
    fixed,
    mask_memory,
    probabilities,
)
from sajax.algorithms.gains.base import CLOCKS, Clock, Gain
from sajax.algorithms.gains.step_sizes import StepSize, as_step_size, gain_of
from sajax.algorithms.traces import decayed, extended, has_trace, require_binary
from sajax.algorithms.writes import Increment
from sajax.models.mdp import MDP
from sajax.models.transition import Transition
from sajax.schedules import Power


class Control(Approximating):
    """Learns "q", while following a `behaviour`: a fixed policy, or an `Exploration` around q."""

    behaviour: Behaviour

    @property
    def by_action(self) -> bool:
        return True

    def initial(self, spaces: Any) -> dict[str, Any]:
        spaces = require_spaces(self, spaces)
        mask = mask_memory(spaces) if isinstance(self.behaviour, Exploration) else {}
        return {"q": self.first_weights(spaces)} | mask

    def action_values(self, state: State, observation: Any) -> jax.Array:
        return self.approximator.at(state["q"], observation)

    def act(self, state: State, observation: Any) -> jax.Array:
        if not isinstance(self.behaviour, Exploration):
            raise TypeError("the behaviour is a fixed policy; read it with fixed_policy(mdp)")
        q, allowed = self.action_values(state, observation), allowed_at(state, observation)
        return probabilities(self.behaviour, state, observation, q, allowed)

    def estimate(self, state: State) -> jax.Array:
        return state["q"]

    def fixed_policy(self, mdp: Any) -> Any:
        return fixed(mdp, self.behaviour, "behaviour")

    def meaning(self, problem: Problem) -> Meaning:
        return "q"

    def table_limit(self, mdp: MDP, sampling: str, target: Any = "greedy") -> np.ndarray:
        """The action values of the optimal policy, or of a fixed or exploring `target`.

        Pairs that are never sampled keep their start, and are still bootstrapped from.
        """
        from sajax.exact.action_values import own_action_values
        from sajax.exact.control import solve
        from sajax.exact.evaluation import evaluate
        from sajax.models.visits import Visits

        if isinstance(self.behaviour, Exploration) and self.behaviour.never_explores:
            raise ValueError("its behaviour never explores")
        reached = Visits(mdp, self.fixed_policy(mdp), sampling).pairs
        start = np.broadcast_to(self.start, reached.shape)
        mdp = mdp.frozen(~reached, start)
        if isinstance(target, Exploration) and (rate := target.final_rate()):
            q = own_action_values(mdp, lambda q: target.under(rate, q, mdp.allowed))
        elif isinstance(target, Exploration) or (isinstance(target, str) and target == "greedy"):
            q = solve(mdp).q
        else:
            q = evaluate(mdp, fixed(mdp, target, "policy")).q
        return np.where(reached, q, start)

    def require_one_limit(self) -> None:
        if self.network is not None:
            raise ValueError("a network has no single set of best weights")
        if isinstance(self.behaviour, Exploration):
            raise ValueError("with features, its limit depends on actions that depend on it")


class Bootstrapping(Control):
    """`q += alpha * (r + discount * bootstrap - Q(s, a)) * gradient of Q(s, a)`."""

    step_size: StepSize
    clock: Clock = eqx.field(static=True)

    def learn(self, step_size: Any, clock: Clock, behaviour: Any, *, is_dense: bool) -> None:
        """Set the fields, after `represent`. `is_dense` says that a step moves every weight."""
        lasting = value_step(self.features, self.network, scale=20, offset=1000)
        is_plain = self.is_table and not is_dense
        self.step_size = as_step_size("step_size", step_size, Power() if is_plain else lasting)
        self.clock = checks.choice("clock", clock, CLOCKS)
        self.behaviour = as_behaviour("behaviour", behaviour)

    @abc.abstractmethod
    def bootstrap(self, state: State, t: Transition) -> jax.Array:
        """The value of the next state."""

    def gain(self, *, is_dense: bool = False) -> Gain:
        """Where every step moves every weight, a local clock is the global one."""
        return gain_of(self.step_size, self.clock if self.is_table and not is_dense else "global")

    def gains(self) -> dict[str, Gain]:
        return {"q": self.gain()}

    def td_error(self, state: State, sample: Transition) -> jax.Array:
        q = self.approximator.value(state["q"], sample.state, sample.action)
        return sample.reward + sample.discount * self.bootstrap(state, sample) - q

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        error = self.td_error(state, sample)
        return {"q": self.approximator.gradient(state["q"], error, sample.state, sample.action)}


class Tracing(Bootstrapping):
    """The same, with a trace in place of the gradient if `lam` is above 0."""

    lam: Scalar
    trace: str = eqx.field(static=True)

    def __check_init__(self) -> None:
        checks.choice("trace", self.trace, ["accumulating", "replacing"])
        if self.trace == "replacing":
            require_binary(self.features, self.network)

    def decay(self, state: State, t: Transition) -> Any:
        """What the trace keeps, besides the discount."""
        return self.lam

    @property
    def needs_path(self) -> bool:
        return has_trace(self.lam)

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces)
        return arrays | ({"trace": self.first_trace(spaces)} if has_trace(self.lam) else {})

    def gains(self) -> dict[str, Gain]:
        return {"q": self.gain(is_dense=has_trace(self.lam))}

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        if not has_trace(self.lam):
            return super().propose(state, sample, key)
        gradient = self.approximator.gradient(state["q"], 1.0, sample.state, sample.action)
        trace = extended(state["trace"], gradient, self.trace)
        return {
            "q": Increment(self.td_error(state, sample) * trace),
            "trace": decayed(trace, sample, self.decay(state, sample)),
        }


def next_action_of(algorithm: Any, t: Transition) -> jax.Array:
    if t.next_action is None:
        raise ValueError(f"this {type(algorithm).__name__} needs the transition's next_action")
    return t.next_action
