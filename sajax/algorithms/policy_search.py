"""What algorithms that climb towards a better policy have in common."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._trees import Packed
from sajax.algorithms.approximators import (
    Approximating,
    Approximator,
    Features,
    approximator_of,
    as_features,
    as_network,
    unit_step,
    value_step,
)
from sajax.algorithms.base import Meaning, Problem, State, Writes, require_spaces
from sajax.algorithms.endless import require_no_end, undiscounted
from sajax.algorithms.exploration import allowed_at, mask_memory
from sajax.algorithms.gains.base import Gain
from sajax.algorithms.gains.step_sizes import StepSize, as_step_size, gain_of
from sajax.algorithms.gains.unit_free import Relative
from sajax.algorithms.writes import Increment
from sajax.models.recording import Recording
from sajax.models.transition import Spaces, Transition
from sajax.schedules import Power, Schedule


class Actor(Approximating):
    """Follows the softmax of logits, whose weights are "actor".

    The estimate is that policy as a table or, where states are observations, the weights.
    """

    step_size: StepSize
    criterion: str = eqx.field(static=True)

    def __check_init__(self) -> None:
        checks.is_average(self.criterion)

    @property
    def by_action(self) -> bool:
        return True

    def climb(self, step_size: Any, criterion: str, scale: float, power: float = 0.6) -> None:
        """Set the fields, after `represent`. The default step does not depend on units."""
        pace = unit_step(self.features, self.network, 1, scale=scale, offset=10_000, power=power)
        self.step_size, self.criterion = (
            as_step_size("step_size", step_size, Relative(pace)),
            criterion,
        )

    @property
    def is_average(self) -> bool:
        return self.criterion == "average"

    def initial(self, spaces: Any) -> dict[str, Any]:
        return {"actor": self.first_weights(require_spaces(self, spaces))} | mask_memory(spaces)

    def gains(self) -> dict[str, Gain]:
        return {"actor": gain_of(self.step_size)}

    def act(self, state: State, observation: Any) -> jax.Array:
        logits = self.approximator.at(state["actor"], observation)
        return jax.nn.softmax(logits, where=allowed_at(state, observation))

    def surprise(self, state: State, observation: Any, action: Any) -> jax.Array:
        """The gradient of the action's log probability with respect to the state's logits."""
        policy = self.act(state, observation)
        return (jnp.arange(len(policy), dtype=jnp.int32) == action).astype(float) - policy

    def score(self, state: State, observation: Any, action: Any) -> Increment:
        """The same with respect to the weights."""
        surprise = self.surprise(state, observation, action)
        return self.approximator.pulled_back(state["actor"], observation, surprise)

    def policy_table(self, state: State, weights: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.approximator.values(weights), where=state.arrays.get("allowed"))

    def estimate(self, state: State) -> jax.Array:
        is_numbered = state.sizes is not None and state.sizes.n_states is not None
        if is_numbered and not callable(self.features):
            return self.policy_table(state, state["actor"])
        return state["actor"]

    def values(self, estimate: jax.Array) -> jax.Array:
        return estimate

    def fixed_policy(self, mdp: Any) -> None:
        return None

    def meaning(self, problem: Problem) -> Meaning:
        is_numbered = getattr(problem, "n_states", 0) is not None
        return "policy" if is_numbered and not callable(self.features) else "point"


class Sampled(Actor):
    """An actor that learns from its own path. Under average reward it tracks the "gain"."""

    critic_step_size: StepSize

    def initial(self, spaces: Any) -> dict[str, Any]:
        return super().initial(spaces) | ({"gain": 0.0} if self.is_average else {})

    def gains(self) -> dict[str, Gain]:
        beta = self.critic_step_size if isinstance(self.critic_step_size, Schedule) else Power()
        return super().gains() | ({"gain": gain_of(beta)} if self.is_average else {})

    def relative(self, state: State, t: Transition) -> tuple[Transition, Writes]:
        """The transition as the criterion counts it, and the write that tracks the gain."""
        if not self.is_average:
            return t, {}
        excess = t.reward - state["gain"]
        return undiscounted(t)._replace(reward=excess), {"gain": Increment(excess)}

    def check(self, problem: Any, sampling: str) -> None:
        super().check(problem, sampling)
        if isinstance(problem, Recording):
            raise ValueError(f"{type(self).__name__} must draw its own actions, which a log cannot")
        if self.is_average:
            require_no_end(self, problem, sampling)


class Criticised(Sampled):
    """An actor with state values, whose weights are "critic"."""

    critic_features: Features
    critic_network: Packed | None

    def criticise(self, step_size: Any, features: Any, network: Any, scale: float = 10) -> None:
        """Set the fields, after `represent`."""
        self.critic_features = as_features("critic_features", features)
        self.critic_network = as_network("critic_network", network)
        default = value_step(self._critic_input, network, scale=scale, offset=1000, power=0.55)
        self.critic_step_size = as_step_size("critic_step_size", step_size, default)

    @property
    def _critic_input(self) -> Features:
        """By default the actor's features, if they are one vector for each state."""
        if self.critic_features is not None or getattr(self.features, "ndim", 2) == 3:
            return self.critic_features
        return self.features

    @property
    def critic(self) -> Approximator:
        return approximator_of(self._critic_input, self.critic_network, by_action=False)

    def first_critic(self, spaces: Spaces) -> Any:
        try:
            return self.critic.initial(spaces, np.zeros(()), by_action=False)
        except ValueError as error:
            raise ValueError(f"for the critic, {error}") from None

    def initial(self, spaces: Any) -> dict[str, Any]:
        return super().initial(spaces) | {"critic": self.first_critic(spaces)}

    def gains(self) -> dict[str, Gain]:
        return super().gains() | {"critic": gain_of(self.critic_step_size)}

    def td_error(self, state: State, sample: Transition) -> jax.Array:
        return self.critic.td_error(state["critic"], self.relative(state, sample)[0])
