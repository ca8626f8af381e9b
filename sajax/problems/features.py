"""Feature matrices `[state, feature]`, and a feature function for environments.

`states` is a count, which stands for evenly spaced points on a line, or the coordinates
`[state, axis]`. Each axis is rescaled to run from 0 to 1.
"""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Array
from sajax.models.outcome_lists import MAX_OUTCOMES, dense_shape

__all__ = ["FourierBasis", "aggregation", "fourier", "polynomial", "random", "tiles"]


def random(states: Any, count: int, *, seed: int = 0) -> np.ndarray:
    """Independent normal features, with each state's vector scaled to length 1."""
    shape = dense_shape(len(_points(states)), checks.integer("count", count, 1))
    features = np.random.default_rng(checks.integer("seed", seed, 0)).normal(size=shape)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def polynomial(states: Any, degree: int) -> np.ndarray:
    """The products of powers of the coordinates, each power from 0 to `degree`.

    >>> polynomial(3, 2).tolist()
    [[1.0, 0.0, 0.0], [1.0, 0.5, 0.25], [1.0, 1.0, 1.0]]
    """
    points = _points(states)
    powers = _orders(points, checks.integer("degree", degree, 0))
    return math.prod(x[:, None] ** n for x, n in zip(points.T, powers.T, strict=True))  # pyright: ignore


def fourier(states: Any, order: int) -> np.ndarray:
    """`cos(pi c @ x)` for each vector c of integers from 0 to `order`."""
    points = _points(states)
    return np.cos(np.pi * points @ _orders(points, checks.integer("order", order, 0)).T)


class FourierBasis(eqx.Module):
    """`fourier` as a function of an observation that lies between `low` and `high`.

    It is scaled to a length of at most 1, so that step sizes need not depend on the order.
    """

    order: int = eqx.field(static=True)
    low: Array
    high: Array

    def __init__(self, order: int, low: Any, high: Any) -> None:
        self.order = checks.integer("order", order, 0)
        self.low, self.high = checks.finite("low", low), checks.finite("high", high)
        if self.low.ndim != 1 or self.low.shape != self.high.shape or (self.low >= self.high).any():
            raise ValueError(f"low and high must list each axis's ends, got {low} and {high}")

    def __call__(self, observation: jax.Array) -> jax.Array:
        if observation.shape != self.low.shape:
            raise ValueError(f"low has shape {self.low.shape}, the observation {observation.shape}")
        point = (observation - self.low) / (self.high - self.low)
        orders = _orders(np.zeros((1, len(point))), self.order)
        return jnp.cos((np.pi * orders) @ point) / math.sqrt(len(orders))


def aggregation(states: Any, groups: int) -> np.ndarray:
    """The indicator of each occupied cell, with each axis cut into `groups` equal parts."""
    return _cells(_points(states), checks.integer("groups", groups, 1, MAX_OUTCOMES), 0)


def tiles(states: Any, groups: int, tilings: int) -> np.ndarray:
    """Tile coding: `aggregation` over several grids, so that each state has `tilings` ones.

    Grid t is shifted by (1, 3, 5, ...) t / tilings of a tile along the axes.
    """
    points, groups = _points(states), checks.integer("groups", groups, 1, MAX_OUTCOMES)
    tilings = checks.integer("tilings", tilings, 1)
    dense_shape(len(points), tilings * min(len(points), (groups + 1) ** points.shape[1]))
    odd = 2 * np.arange(points.shape[1]) + 1
    return np.hstack([_cells(points, groups, odd * t % tilings / tilings) for t in range(tilings)])


def _points(states: Any) -> np.ndarray:
    if not checks.is_list(states):
        states = np.arange(checks.integer("states", states, 1, MAX_OUTCOMES))
    points = np.asarray(checks.finite("states", states))
    if points.ndim > 2 or not points.size:
        raise ValueError(f"states must be a count or coordinates (state, axis), got {points.shape}")
    points = points.reshape(len(points), -1)
    extent = np.ptp(points, axis=0)
    return (points - points.min(0)) / np.where(extent > 0, extent, 1)


def _orders(points: np.ndarray, highest: int) -> np.ndarray:
    dense_shape(len(points), (highest + 1) ** points.shape[1])
    return np.array(list(itertools.product(range(highest + 1), repeat=points.shape[1])))


def _cells(points: np.ndarray, groups: int, shift: Any) -> np.ndarray:
    # The nudge puts a point on an edge in the upper cell whatever its rounding, and 1 in the last.
    places = np.floor(np.minimum(points * groups + 1e-9, groups - 1e-6) + shift)
    occupied, cell = np.unique(places, axis=0, return_inverse=True)
    _, count = dense_shape(len(points), len(occupied))
    return (cell.reshape(-1, 1) == np.arange(count)).astype(float)
