"""Gains under which the size of the rewards does not matter, for the logits of a policy."""

import jax.numpy as jnp

from sajax.algorithms.gains.base import Arrays, Paced, Parameter, Proposal
from sajax.algorithms.writes import Assign, Increment, masked
from sajax.schedules import ScheduleLike, as_schedule


class Normalised(Paced):
    """A step of the schedule's length along the direction, whatever the size of the direction.

    It suits exact gradients. Under noise it changes the mean direction, and may move the limit.
    """

    def __init__(self, schedule: ScheduleLike = 1.0) -> None:
        self.schedule = as_schedule("schedule", schedule)

    def propose(self, parameter: Parameter, direction: Increment) -> Proposal:
        value = masked(direction)
        largest = jnp.abs(value).max()
        value = value / jnp.where(largest == 0, 1, largest)  # whose square cannot underflow
        size = self.schedule.at_step(parameter.step) / jnp.sqrt(jnp.maximum((value**2).sum(), 1))
        return direction._replace(value=size * value), {}


class Relative(Paced):
    """A schedule, divided by the largest entry that any direction has had so far.

    No entry then moves by more than the schedule. The divisor soon all but stops changing, so the
    limit is that of the plain schedule.
    """

    def __init__(self, schedule: ScheduleLike) -> None:
        self.schedule = as_schedule("schedule", schedule)

    def init(self, parameter: Parameter) -> Arrays:
        return {"largest": jnp.zeros(())}

    def propose(self, parameter: Parameter, direction: Increment) -> Proposal:
        largest = jnp.maximum(parameter.memory["largest"], jnp.abs(masked(direction)).max())
        size = self.schedule.at_step(parameter.step) / jnp.where(largest == 0, 1, largest)
        return direction._replace(value=size * direction.value), {"largest": Assign(largest)}
