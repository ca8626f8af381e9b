"""Mountain car, as an example of an environment."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.models.environment import Environment
from sajax.problems.features import FourierBasis

_LEFT, _GOAL, _TOP_SPEED = -1.2, 0.5, 0.07


class Physics(NamedTuple):
    force: Any = 0.001
    gravity: Any = 0.0025


@dataclasses.dataclass(frozen=True)
class MountainCar:
    """The state and the observation are both (position, velocity)."""

    num_actions = 3
    default_params = Physics()

    def reset(self, key: jax.Array, params: Physics) -> tuple[jax.Array, jax.Array]:
        # From raw bits, since `jax.random.uniform` draws other numbers in another precision.
        uniform = jax.random.bits(key, dtype=jnp.uint32).astype(float) * 2.0**-32
        state = jnp.stack([-0.6 + 0.2 * uniform, 0.0])
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: Any, params: Physics) -> Any:
        position, velocity = state
        push = params.force * (action - 1) - params.gravity * jnp.cos(3 * position)
        velocity = jnp.clip(velocity + push, -_TOP_SPEED, _TOP_SPEED)
        position = jnp.clip(position + velocity, _LEFT, _GOAL)
        state = jnp.stack([position, jnp.where(position == _LEFT, 0, velocity)])
        return state, state, -1.0, position == _GOAL, False, {}


def mountain_car(*, discount: float = 1.0, time_limit: int | None = 1000) -> Environment:
    """A weak car that must swing out of a valley (Sutton and Barto, Example 10.1).

    The actions push left, coast and push right. Each step pays -1.
    """
    return Environment(MountainCar(), discount=discount, time_limit=time_limit)


def mountain_car_features(order: int = 3) -> FourierBasis:
    """The Fourier basis over the positions and velocities of `mountain_car`."""
    return FourierBasis(order, [_LEFT, -_TOP_SPEED], [_GOAL, _TOP_SPEED])
