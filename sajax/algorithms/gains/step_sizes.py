"""What can stand as an algorithm's `step_size`."""

from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from sajax.algorithms.gains.base import Clock, Gain, Scheduled
from sajax.algorithms.gains.optimisers import Optax, is_transformation
from sajax.schedules import Schedule, as_schedule

StepSize: TypeAlias = Schedule | Gain

# Kept apart from the pytrees, so that a default compiles and compares as any equal step size does.
_DEFAULTS: WeakValueDictionary[int, StepSize] = WeakValueDictionary()


def as_step_size(name: str, value: Any, default: StepSize) -> StepSize:
    """From a gain, an optax transformation, or whatever makes a schedule."""
    if value is None:
        _DEFAULTS[id(default)] = default
        return default
    if is_transformation(value):
        return Optax(value)
    return value if isinstance(value, Gain) else as_schedule(name, value)


def is_default(value: Any) -> bool:
    """Whether a constructor chose this, to suit arguments that a grid may go on to change."""
    return id(value) in _DEFAULTS


def gain_of(step_size: StepSize, clock: Clock = "global") -> Gain:
    """Only a schedule has a choice of clock."""
    return step_size if isinstance(step_size, Gain) else Scheduled(step_size, clock)
