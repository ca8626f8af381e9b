"""Stochastic Newton-Raphson: a matrix gain that tracks the inverse of the mean slope."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._indexing import read
from sajax.algorithms.gains.base import Arrays, Paced, Parameter, Proposal
from sajax.algorithms.writes import Assign, Increment, Write, masked, per_place
from sajax.schedules import Power, Schedule, ScheduleLike, as_schedule

MOST_PARAMETERS = 4096
_FRESH_SHARE = 1 / 32  # of the matrix, at which it is inverted again
_MOST_WEIGHT = 0.99  # of one sample in the matrix, which would otherwise be singular
_UNDISCOUNTED_CAUTION = 16  # since a greedy policy that never ends makes the matrix singular
_MOST_WRITTEN_OUT = 128  # rows, beyond which LAPACK is worth the loss of a native kernel


class Zap(Paced):
    """The gain of Zap, for any differentiable direction. It has the least limiting covariance.

        A += beta * (slope of the direction - A)
        x -= alpha * inverse(A) @ direction

    A starts at minus the identity, times the largest entry of the first slope.
    It needs alpha ~ 1/n, alpha / beta -> 0, and a mean slope that
    is regular at the root. A step does O(d^2) work, or O(d) in a table: A is inverted again only
    once a thirty-second of it is new, which happens ever more rarely. In between, the step is
    shortened as the current sample's own share of A would shorten it. Where A is singular, as
    for dependent features, the inverse is the regularised `A' (A A' + eps I)^-1`.

    Args:
        schedule: alpha; by default `Power(offset=2, power=1)`.
        matrix_schedule: beta, which is capped at 0.99; by default `Power(offset=2, power=0.85)`.
        caution: a step is at most `alpha / (caution * beta)` times the direction, in units of the
            first slope, and 16 times less if the slope sums to 0, as a table's does at discount 1.
            This stops binding in time, and so keeps the covariance. Raise it if runs blow up.

    Devraj and Meyn, "Fastest Convergence for Q-Learning", arXiv 1707.03770.

    >>> import sajax as sj
    >>> algorithm = sj.RobbinsMonro(Zap(1.0))
    >>> state = algorithm.init(sj.RootProblem(lambda x: 6 - 3 * x, start=0.0))
    >>> algorithm.estimate(algorithm.update(state, lambda x: 6 - 3 * x)).item()  # A is -3
    2.0
    """

    matrix_schedule: Schedule
    caution: Scalar

    def __init__(
        self,
        schedule: ScheduleLike | None = None,
        matrix_schedule: ScheduleLike | None = None,
        caution: Scalar = 0.5,
    ) -> None:
        beta = Power(offset=2, power=0.85) if matrix_schedule is None else matrix_schedule
        self.schedule = as_schedule("schedule", Power(1, 2, 1) if schedule is None else schedule)
        self.matrix_schedule = as_schedule("matrix_schedule", beta)
        self.caution = checks.number("caution", caution, 0)

    def init(self, parameter: Parameter) -> Arrays:
        """A is `unit * kept * matrix`, so that a step writes only the rows that it samples."""
        size = checked_size("Zap", parameter.value.size)
        identity = jnp.eye(size).reshape(*parameter.value.shape, size)
        return {
            "matrix": -identity,
            "kept": jnp.ones(()),
            "unit": jnp.zeros(()),
            "inverse_columns": -identity,
        }

    def propose(self, parameter: Parameter, direction: Increment) -> Proposal:
        assert parameter.slope is not None
        memory, value = parameter.memory, masked(direction)
        slope = masked(direction._replace(value=parameter.slope()))
        unit = jnp.where(memory["unit"] > 0, memory["unit"], jnp.abs(slope).max())
        value, slope = _ratio(value, unit), _ratio(slope, unit)
        columns = read(memory["inverse_columns"], *direction.at)
        newton = jnp.tensordot(value, columns, value.ndim)

        beta = jnp.minimum(self.matrix_schedule.at_step(parameter.step), _MOST_WEIGHT)
        # For a slope of rank one, this is Sherman and Morrison's correction for the new sample.
        leverage = _ratio((value * (slope @ newton)).sum(), (value**2).sum())
        reach = beta * _ratio(jnp.abs(newton).max(), jnp.abs(value).max())
        is_undiscounted = jnp.abs(slope.sum()) <= 1e-6 * jnp.abs(slope).sum()
        caution = self.caution * jnp.where(is_undiscounted, _UNDISCOUNTED_CAUTION, 1)
        divisor = jnp.maximum(1 - beta + beta * jnp.abs(leverage), caution * reach)
        size = self.schedule.at_step(parameter.step) / divisor
        kept = memory["kept"] * (1 - beta)
        return Increment(-size * newton.reshape(parameter.value.shape)), {
            "matrix": Increment(beta / kept * slope, direction.at),
            "kept": Assign(kept),
            "unit": Assign(unit),
        }

    def must_settle(self, parameter: Parameter) -> jax.Array:
        return parameter.memory["kept"] < 1 - _FRESH_SHARE

    def settle(self, parameter: Parameter) -> dict[str, Write]:
        matrix = parameter.memory["kept"] * parameter.memory["matrix"]
        square = matrix.reshape(parameter.value.size, -1)
        columns = _inverse_columns(square).reshape(matrix.shape)
        return {"matrix": Assign(matrix), "kept": Assign(1.0), "inverse_columns": Assign(columns)}


def checked_size(name: str, size: int) -> int:
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"{name} keeps a square matrix, so it takes at most {MOST_PARAMETERS:,} parameters, "
            f"not {size:,}; use features"
        )
    return size


def with_unit_rows(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The matrix with each row divided by its largest entry, and those divisors."""
    sizes = jnp.maximum(jnp.abs(matrix).max(-1), jnp.finfo(matrix.dtype).tiny ** 0.4)
    return matrix / per_place(sizes, matrix), sizes


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return top / jnp.where(bottom > 0, bottom, 1)


def _inverse_columns(matrix: jax.Array) -> jax.Array:
    """The transpose of the regularised inverse. Rare rows lose nothing to eps.

    It comes from orthonormalising `[rows, eps I]`, which does not square the condition number.
    """
    rows, sizes = with_unit_rows(matrix)
    eps = float(jnp.finfo(rows.dtype).eps) ** (2 / 3)
    left, right = jnp.split(_orthonormal(jnp.hstack([rows, eps * jnp.eye(len(rows))])), 2, 1)
    return (right / eps).T @ left / sizes[:, None]


def _orthonormal(rows: jax.Array) -> jax.Array:
    if (size := len(rows)) > _MOST_WRITTEN_OUT:
        return jnp.linalg.qr(rows.T).Q.T

    def remove(i: Any, rows: jax.Array) -> jax.Array:  # the modified method of Gram and Schmidt
        row, numbers = read(rows, i), jnp.arange(size)[:, None]
        unit = row * lax.rsqrt((row**2).sum())
        shares = jnp.where(numbers > i, (rows * unit).sum(-1, keepdims=True), 0)
        return jnp.where(numbers == i, unit, rows - shares * unit)

    return lax.fori_loop(0, size, remove, rows)
