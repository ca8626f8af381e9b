"""Convex regions, and the gain that keeps a parameter inside one."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Array, Scalar
from sajax._indexing import read
from sajax.algorithms.gains.base import Adapter, Parameter, Proposal
from sajax.algorithms.writes import Increment, as_dense


class Region(eqx.Module):
    @abc.abstractmethod
    def project(self, x: Array) -> jax.Array:
        """The nearest point of the region."""

    def confined(self, x: jax.Array, step: Increment) -> Increment:
        """The step to the projection of where `step` leads."""
        return Increment(self.project(x + as_dense(step, x.shape)) - x)


class Box(Region):
    """Every entry between `low` and `high`, which are numbers or arrays and may be infinite."""

    low: Array
    high: Array

    def __init__(self, low: Any = -np.inf, high: Any = np.inf) -> None:
        self.low, self.high = low, high = checks.floats("low", low), checks.floats("high", high)
        if low.ndim and high.ndim and low.shape != high.shape:
            raise ValueError(f"low has shape {low.shape}, but high has {high.shape}")
        if not checks.is_traced(low, high):
            is_empty = ~(low <= high) | (low == np.inf) | (high == -np.inf)
            checks.refuse_any(is_empty, low + np.zeros_like(high), "low must be at most high")

    def project(self, x: Array) -> jax.Array:
        return jnp.clip(x, _like("low", self.low, x), _like("high", self.high, x))

    def confined(self, x: jax.Array, step: Increment) -> Increment:
        low, high = (read(end, *step.at) if end.ndim else end for end in (self.low, self.high))
        old = read(x, *step.at)
        value = jnp.clip(step.value, low - old, high - old)
        # Adding that step back may round to just outside.
        margin = 2 * jnp.finfo(x.dtype).eps * jnp.maximum(jnp.abs(old), jnp.abs(value))
        inwards = jnp.where(old + value < low, margin, jnp.where(old + value > high, -margin, 0))
        return step._replace(value=value + inwards)


class Ball(Region):
    """The points within `radius` of `centre`, in the Euclidean norm."""

    radius: Scalar
    centre: Array

    def __init__(self, radius: Scalar, centre: Any = 0.0) -> None:
        self.radius = checks.number("radius", radius, 0, open_low=True)
        self.centre = checks.finite("centre", centre)

    def project(self, x: Array) -> jax.Array:
        offset = jnp.asarray(x) - _like("centre", self.centre, x)
        distance = jnp.sqrt(jnp.maximum((offset**2).sum(), self.radius**2))
        return jnp.where(distance > self.radius, self.centre + offset * (self.radius / distance), x)


class Projection(Adapter):
    region: Region

    def propose(self, parameter: Parameter, direction: Increment) -> Proposal:
        step, writes = self.gain.propose(parameter, direction)
        return self.region.confined(parameter.value, step), writes


def _like(name: str, value: Array, x: Array) -> Array:
    if value.shape not in ((), x.shape):
        raise ValueError(f"{name} must be a number or have shape {x.shape}, got {value.shape}")
    return value
