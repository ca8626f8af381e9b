"""Temporal-difference prediction with a matrix: least squares, and Zap."""

from typing import Any

import jax
import jax.numpy as jnp

from sajax._checks import Scalar
from sajax.algorithms.approximators import combined
from sajax.algorithms.base import State, Writes, require_spaces
from sajax.algorithms.gains.base import SUM, Gain
from sajax.algorithms.gains.zap import Zap, checked_size, with_unit_rows
from sajax.algorithms.td import Traced
from sajax.algorithms.traces import as_lam
from sajax.algorithms.writes import Increment, as_dense, scaled
from sajax.models.transition import Transition
from sajax.schedules import Schedule, ScheduleLike


class LSTD(Traced):
    """Least-squares TD(lambda): the weights at which the sum of all TD updates so far is zero.

        z = rho * (discount * lam * z + x)
        A += outer(z, discount * x' - x)
        b += z * r

    Here x and x' are the features of s and s'. The estimate is the solution of `A w + b = 0` that
    is nearest to `start`. It has no step size, and converges to `exact.td_fixed_point` on- or
    off-policy. A step does O(d^2) work, or O(1) in a table without a trace.

    The arguments are those of `TD`.

    Boyan, "Least-squares temporal difference learning", Machine Learning 49, 2002.

    >>> import sajax as sj
    >>> algorithm = sj.LSTD()
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1)), sj.Transition(0, 0, 1.0, 0.5, 0))
    >>> algorithm.estimate(state).tolist()
    [2.0]
    """

    def __init__(
        self,
        lam: Scalar = 0.0,
        features: Any = None,
        policy: Any = None,
        behaviour: Any = None,
        start: Any = 0.0,
    ) -> None:
        self.represent(features, None, start)
        self.follow(policy, behaviour)
        self.lam = as_lam(lam)

    def initial(self, spaces: Any) -> dict[str, Any]:
        size = checked_size("LSTD", len(self.first_weights(require_spaces(self, spaces))))
        return super().initial(spaces) | {"A": jnp.zeros((size, size)), "b": jnp.zeros(size)}

    def gains(self) -> dict[str, Gain]:
        return {"A": SUM, "b": SUM}

    @property
    def iterates(self) -> tuple[str, ...]:
        return ()

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        """The "weights" stay at the start, so the sum of the updates there is `A start + b`."""
        v, t, start = self.approximator, sample, state["weights"]
        trace, memory = self.eligibility(state, t)
        slope = combined(
            v.gradient(start, -jnp.ones(()), t.state), v.gradient(start, t.discount, t.next_state)
        )
        if trace.at:
            matrix = Increment(trace.value * slope.value, (*trace.at, *slope.at), slope.where)
        else:
            matrix = Increment(jnp.outer(trace.value, as_dense(slope, start.shape)))
        return memory | {"A": matrix, "b": scaled(trace, v.td_error(start, t))}

    def td_error(self, state: State, sample: Transition) -> None:  # pyright: ignore
        return None  # it would take a solve on every step

    def estimate(self, state: State) -> jax.Array:
        # A weight that no update has moved stays at its start, even if it is bootstrapped from.
        rows, sizes = with_unit_rows(state["A"] * (state["A"] != 0).any(1))
        noise = float(jnp.finfo(rows.dtype).eps) ** 0.7  # what long sums leave in a null direction
        return state["weights"] - jnp.linalg.lstsq(rows, state["b"] / sizes, noise)[0]


class ZapTD(Traced):
    """TD(lambda) with the gain `Zap`, whose covariance is the least. It is `TD(Zap(...))`.

        A += beta * (outer(z, discount * x' - x) - A)
        weights -= alpha * inverse(A) @ z * delta

    Here x and x' are the features of s and s', and z is the trace. With alpha ~ 1/n and
    alpha / beta -> 0 it converges to `exact.td_fixed_point`, on- or off-policy.

    Args:
        step_size, matrix_step_size, caution: those of `Zap`. The others are those of `TD`.

    Devraj and Meyn, "Fastest Convergence for Q-Learning", arXiv 1707.03770, section 2.3.

    >>> import sajax as sj
    >>> algorithm = sj.ZapTD(step_size=0.5)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1)), sj.Transition(0, 0, 1.0, 0.5, 0))
    >>> algorithm.estimate(state).tolist()  # A is -0.5
    [1.0]
    """

    step_size: Schedule
    matrix_step_size: Schedule
    caution: Scalar

    def __init__(
        self,
        step_size: ScheduleLike | None = None,
        matrix_step_size: ScheduleLike | None = None,
        lam: Scalar = 0.0,
        features: Any = None,
        policy: Any = None,
        behaviour: Any = None,
        start: Any = 0.0,
        caution: Scalar = 0.5,
    ) -> None:
        self.represent(features, None, start)
        self.follow(policy, behaviour)
        self.lam, zap = as_lam(lam), Zap(step_size, matrix_step_size, caution)
        self.step_size, self.matrix_step_size = zap.schedule, zap.matrix_schedule
        self.caution = zap.caution

    def gains(self) -> dict[str, Gain]:
        return {"weights": Zap(self.step_size, self.matrix_step_size, self.caution)}
