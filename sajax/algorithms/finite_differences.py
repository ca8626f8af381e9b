"""Minimising a loss from noisy values of it alone."""

from typing import Any

import jax
import jax.numpy as jnp

from sajax import _checks as checks
from sajax._trees import array_of
from sajax.algorithms.base import State, Writes
from sajax.algorithms.gains.base import Gain
from sajax.algorithms.gains.step_sizes import StepSize, as_step_size, gain_of
from sajax.algorithms.robbins_monro import Minimiser
from sajax.algorithms.writes import Increment
from sajax.models.root import Oracle, RootProblem
from sajax.sampling import streams
from sajax.schedules import Constant, Power, Schedule, ScheduleLike, as_schedule


class _Differences(Minimiser):
    step_size: StepSize
    width: Schedule

    def __init__(self, step_size: Any = None, width: ScheduleLike | None = None) -> None:
        self.step_size = as_step_size("step_size", step_size, Power(offset=50, power=0.8))
        self.width = as_schedule("width", Power(power=1 / 6) if width is None else width)
        if isinstance(self.width, Constant):
            checks.number("width", self.width.value, 0, open_low=True)

    def gains(self) -> dict[str, Gain]:
        return {"x": gain_of(self.step_size)}

    def measured(self, state: State, oracle: Oracle) -> Oracle:
        return oracle

    def slopes(self, state: State, oracle: Oracle, directions: jax.Array) -> jax.Array:
        """The central difference along each of a stack of directions."""
        width = self.width.at_step(state.step)
        points = state["x"] + width * jnp.concatenate([directions, -directions])
        up, down = jnp.split(oracle.losses(points), 2)
        return (up - down) / (2 * width)


class KieferWolfowitz(_Differences):
    """Descent by central differences, from 2 d noisy losses a step, on `RootProblem.minimise`.

        x[i] -= alpha * (loss(x + c e[i]) - loss(x - c e[i])) / (2 c)

    It needs c -> 0, an infinite sum of alpha and a finite sum of (alpha / c)^2. For a smooth loss
    the mean square error is O(c^4 + alpha / c^2). `update` takes the noisy loss as a function of x.

    Args:
        step_size: alpha; by default `Power(offset=50, power=0.8)`.
        width: c; by default `Power(power=1 / 6)`.

    Kiefer and Wolfowitz, Annals of Mathematical Statistics 23, 1952.

    >>> import sajax as sj
    >>> algorithm, loss = sj.KieferWolfowitz(step_size=0.5, width=1.0), lambda x: x**3
    >>> state = algorithm.init(sj.RootProblem.minimise(loss, start=1.0))
    >>> algorithm.estimate(algorithm.update(state, loss)).item()
    -1.0
    """

    def loss_queries(self, problem: RootProblem) -> int:
        return 2 * array_of(problem.start).size

    def propose(self, state: State, sample: Oracle, key: Any) -> Writes:
        x = state["x"]
        axes = jnp.eye(x.size).reshape(x.size, *x.shape)
        return {"x": Increment(-self.slopes(state, sample, axes).reshape(x.shape))}


class SPSA(_Differences):
    """Descent by one difference along random signs D, from 2 noisy losses a step.

        x -= alpha * (loss(x + c D) - loss(x - c D)) / (2 c) * D

    It has the arguments, conditions and rate of `KieferWolfowitz`.

    Spall, IEEE Transactions on Automatic Control 37, 1992.

    >>> import sajax as sj
    >>> algorithm, loss = sj.SPSA(step_size=0.5, width=1.0), lambda x: x**3
    >>> state = algorithm.init(sj.RootProblem.minimise(loss, start=1.0))
    >>> algorithm.estimate(algorithm.update(state, loss, jax.random.key(0))).item()
    -1.0
    """

    @property
    def needs_key(self) -> bool:
        return True

    def loss_queries(self, problem: RootProblem) -> int:
        return 2

    def propose(self, state: State, sample: Oracle, key: Any) -> Writes:
        signs = jnp.where(streams.coin(streams.words_from(key, state["x"].shape)), 1.0, -1.0)
        return {"x": Increment(-self.slopes(state, sample, signs[None])[0] * signs)}
