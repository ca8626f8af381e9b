"""Prediction and control for the average reward."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax.algorithms.approximators import value_step
from sajax.algorithms.base import State, Writes
from sajax.algorithms.control import Bootstrapping
from sajax.algorithms.endless import require_no_end, require_recurrent, undiscounted
from sajax.algorithms.exploration import allowed_at, mask_memory
from sajax.algorithms.gains.base import Clock, Gain, Scheduled
from sajax.algorithms.gains.step_sizes import StepSize, as_step_size, gain_of
from sajax.algorithms.td import Traced
from sajax.algorithms.traces import as_lam
from sajax.algorithms.writes import Increment
from sajax.exact.policies import best
from sajax.models.mdp import MDP
from sajax.models.transition import Transition
from sajax.schedules import Power, Schedule, ScheduleLike, as_schedule


class AverageRewardTD(Traced):
    """TD(lambda) for the bias of a path that never ends. `state["gain"]` is the average reward.

        z = lam * z + features[s]
        weights += alpha * (r - gain + v(s') - v(s)) * z
        gain += beta * (r - gain)

    It needs lam < 1 and one recurrent class. Linear weights converge to `exact.td_fixed_point` with
    `criterion="average"`, provided that no combination of the features is constant. A table is
    only fixed up to a constant, so its estimate is the bias less that of the state `reference`.

    Args:
        gain_step_size: beta; by default `Power()`. The others are those of `TD`.

    Tsitsiklis and Van Roy, "Average cost temporal-difference learning", Automatica 35, 1999.

    >>> import sajax as sj
    >>> algorithm = sj.AverageRewardTD(step_size=0.5, gain_step_size=0.25)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(2)), sj.Transition(1, 0, 4.0, 1.0, 0))
    >>> algorithm.estimate(state).tolist(), state["gain"].item()
    ([0.0, 2.0], 1.0)
    """

    step_size: StepSize
    gain_step_size: Schedule
    reference: int = eqx.field(static=True)

    def __init__(
        self,
        step_size: Any = None,
        lam: Scalar = 0.0,
        features: Any = None,
        policy: Any = None,
        start: Any = 0.0,
        gain_step_size: ScheduleLike | None = None,
        reference: int = 0,
        network: Any = None,
    ) -> None:
        self.represent(features, network, start)
        self.follow(policy)
        self.step_size = as_step_size("step_size", step_size, value_step(self.features, network))
        self.lam = as_lam(lam)
        if not checks.is_traced(lam) and lam == 1:
            raise ValueError("lam must be below 1, or the trace grows for ever")
        beta = Power() if gain_step_size is None else gain_step_size
        self.gain_step_size = as_schedule("gain_step_size", beta)
        self.reference = checks.integer("reference", reference, 0)

    @property
    def is_average(self) -> bool:
        return True

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces)
        if self.is_table:
            checks.integer("reference", self.reference, 0, spaces.n_states - 1)
        return arrays | {"gain": 0.0}

    def gains(self) -> dict[str, Gain]:
        return {"weights": gain_of(self.step_size), "gain": Scheduled(self.gain_step_size)}

    def td_error(self, state: State, sample: Transition) -> jax.Array:
        return super().td_error(state, undiscounted(sample)) - state["gain"]

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        writes = self.traced_writes(state, undiscounted(sample))
        return writes | {"gain": Increment(sample.reward - state["gain"])}

    def gain_estimate(self, state: State) -> jax.Array:
        return state["gain"]

    def estimate(self, state: State) -> jax.Array:
        weights = state["weights"]
        return weights - weights[self.reference] if self.is_table else weights

    def check(self, problem: Any, sampling: str) -> None:
        super().check(problem, sampling)
        require_no_end(self, problem, sampling)
        if sampling == "synchronous":
            raise ValueError("the gain is a mean along a path, which synchronous sampling lacks")

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray:
        if not self.is_table:
            return self.fixed_point(problem, sampling, lam=self.lam, criterion="average")
        from sajax.exact.evaluation import evaluate

        require_recurrent(
            problem, self.fixed_policy(problem), sampling, "reference", self.reference
        )
        bias = evaluate(problem, self.fixed_policy(problem), criterion="average").v
        return bias - bias[self.reference]


class RelativeQLearning(Bootstrapping):
    """Q-learning for the average reward of a path that never ends. The estimate is the table Q.

        Q[s, a] += alpha * (r - max(Q[reference]) + max(Q[s']) - Q[s, a])

    If every policy has one recurrent class, and every pair's steps meet the Robbins-Monro
    conditions, Q converges to the optimal bias, shifted so that `max(Q[reference])` is the optimal
    gain. The state `reference` should be visited often.

    The other arguments are those of `QLearning`.

    Abounadi, Bertsekas and Borkar, SIAM Journal on Control and Optimization 40, 2001.

    >>> import sajax as sj
    >>> algorithm = sj.RelativeQLearning(step_size=0.5, start=[[1.0], [5.0]])
    >>> state = algorithm.update(algorithm.init(sj.Spaces(2)), sj.Transition(1, 0, 3.0, 0.9, 1))
    >>> algorithm.estimate(state).tolist()
    [[1.0], [6.0]]
    """

    reference: int = eqx.field(static=True)

    def __init__(
        self,
        step_size: Any = None,
        clock: Clock = "local",
        behaviour: Any = None,
        start: Any = 0.0,
        reference: int = 0,
    ) -> None:
        self.represent(start=start)
        self.learn(step_size, clock, behaviour, is_dense=False)
        self.reference = checks.integer("reference", reference, 0)

    @property
    def is_average(self) -> bool:
        return True

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces) | mask_memory(spaces)
        checks.integer("reference", self.reference, 0, spaces.n_states - 1)
        return arrays

    def bootstrap(self, state: State, t: Transition) -> jax.Array:
        return best(self.action_values(state, t.next_state), t.next_allowed) - self.gain_estimate(
            state
        )

    def td_error(self, state: State, sample: Transition) -> jax.Array:
        return super().td_error(state, undiscounted(sample))

    def gain_estimate(self, state: State) -> jax.Array:
        return best(state["q"][self.reference], allowed_at(state, self.reference))

    def check(self, problem: Any, sampling: str) -> None:
        require_no_end(self, problem, sampling)
        if isinstance(problem, MDP):
            require_recurrent(
                problem, self.fixed_policy(problem), sampling, "reference", self.reference
            )

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray:
        from sajax.exact.control import solve
        from sajax.models.visits import Visits

        visits = Visits(problem, self.fixed_policy(problem), sampling)
        if (visits.states[:, None] & problem.action_mask & ~visits.pairs).any():
            raise ValueError("the behaviour leaves out actions, whose start then enters every max")
        optimum = solve(problem, criterion="average")
        gains = np.broadcast_to(optimum.gain, problem.n_states)
        if np.ptp(gains[visits.states]) > 1e-9 * np.abs(gains).max():
            raise ValueError("the optimal gain differs between states")
        q = optimum.q - optimum.v[self.reference] + gains[self.reference]
        return np.where(visits.pairs, q, self.start)
