"""Watkins's Q-learning, and its double and Zap forms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax._checks import Scalar
from sajax.algorithms.base import State, Writes
from sajax.algorithms.control import Bootstrapping, Tracing, next_action_of
from sajax.algorithms.gains.base import Clock, Gain
from sajax.algorithms.gains.zap import Zap
from sajax.algorithms.traces import as_lam, has_trace
from sajax.algorithms.writes import only_if
from sajax.exact.policies import best, greedy
from sajax.models.mdp import MDP
from sajax.models.transition import Transition
from sajax.sampling import streams
from sajax.schedules import Schedule, ScheduleLike


class _Greedy(Bootstrapping):
    def bootstrap(self, state: State, t: Transition) -> jax.Array:
        return best(self.action_values(state, t.next_state), t.next_allowed)

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray | None:
        if self.is_table:
            return self.table_limit(problem, sampling)
        return self.require_one_limit()

    def plain(self) -> "QLearning":
        return QLearning(behaviour=self.behaviour, start=self.start, features=self.features)


class QLearning(_Greedy, Tracing):
    """Q-learning and, with `lam`, Watkins's Q(lambda). The estimate is the table Q, or the weights.

        z = discount * lam * z + gradient of Q(s, a)
        q += alpha * (r + discount * max(Q(s')) - Q(s, a)) * z

    The trace is cleared before an action that is not greedy. A table converges to Q* if the steps
    of every pair meet the Robbins-Monro conditions. With features it may diverge; under a fixed
    behaviour and without a trace, its limit is the root of its mean field.

    Args:
        step_size: a schedule, `Zap()` or an optax optimiser. By default `Power()` or, with a trace
            or features, a step of about 0.16 that falls from step 1,000. For a network, Adam.
        clock: with "local" the schedule counts the pair's earlier updates, with "global" all steps.
            With a trace or features, every step counts.
        behaviour: a policy, `EpsilonGreedy` or `Softmax`; by default uniform over allowed actions.
        start: the first table or weights, or one number for all of them.
        trace: "accumulating", or "replacing" for a table or features that are 0 or 1.
        features: `[state, feature]`, which has weights for each action, `[state, action, feature]`,
            or a function from an observation to one state's part of either.
        network: a callable pytree from the features or the observation to a value for each action.

    Watkins and Dayan, Machine Learning 8, 1992; Tsitsiklis, Machine Learning 16, 1994.

    >>> import sajax as sj
    >>> algorithm = sj.QLearning(step_size=0.5)
    >>> state = algorithm.init(sj.Spaces(n_states=2, n_actions=2))
    >>> state = algorithm.update(state, sj.Transition(0, 1, 4.0, 0.9, 1))
    >>> algorithm.estimate(state).tolist()
    [[0.0, 2.0], [0.0, 0.0]]
    """

    def __init__(
        self,
        step_size: Any = None,
        clock: Clock = "local",
        behaviour: Any = None,
        start: Any = 0.0,
        *,
        lam: Scalar = 0.0,
        trace: str = "accumulating",
        features: Any = None,
        network: Any = None,
    ) -> None:
        self.represent(features, network, start)
        self.lam, self.trace = as_lam(lam), trace
        self.learn(step_size, clock, behaviour, is_dense=has_trace(self.lam))

    def decay(self, state: State, t: Transition) -> jax.Array:
        following = self.approximator.value(state["q"], t.next_state, next_action_of(self, t))
        return jnp.where(following == self.bootstrap(state, t), self.lam, 0)

    def plain(self) -> "QLearning":
        return self if has_trace(self.lam) else super().plain()


class DoubleQLearning(_Greedy):
    """Two tables, each of which values the other's best action. The estimate is their mean.

        Q1[s, a] += alpha * (r + discount * Q2[s', argmax(Q1[s'])] - Q1[s, a])

    A fair coin decides whether a step swaps their roles, and tied actions share equally. This
    removes the upward bias of the max. Both converge to Q* on the conditions of `QLearning`, whose
    arguments it takes. Exploration follows their mean.

    van Hasselt, "Double Q-learning", NeurIPS 2010.

    >>> import sajax as sj
    >>> algorithm = sj.DoubleQLearning(step_size=0.5)
    >>> state = algorithm.init(sj.Spaces(n_states=1, n_actions=2))
    >>> state = algorithm.update(state, sj.Transition(0, 1, 4.0, 0.9, 0), jax.random.key(0))
    >>> algorithm.estimate(state).tolist()
    [[0.0, 1.0]]
    """

    def __init__(
        self,
        step_size: Any = None,
        clock: Clock = "local",
        behaviour: Any = None,
        start: Any = 0.0,
        features: Any = None,
    ) -> None:
        self.represent(features, None, start)
        self.learn(step_size, clock, behaviour, is_dense=False)

    @property
    def needs_key(self) -> bool:
        return True

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces)
        return arrays | {"twin": arrays["q"]}

    def gains(self) -> dict[str, Gain]:
        return {"q": self.gain(), "twin": self.gain()}

    @property
    def iterates(self) -> tuple[str, ...]:
        return ("q", "twin")

    def action_values(self, state: State, observation: Any) -> jax.Array:
        return sum(self.approximator.at(state[name], observation) for name in ("q", "twin")) / 2  # pyright: ignore

    def td_error(self, state: State, sample: Transition) -> jax.Array:
        return (
            self._error(state, sample, "q", "twin") + self._error(state, sample, "twin", "q")
        ) / 2

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        heads, pair, writes = streams.coin(streams.words_from(key)), sample[:2], {}
        for own, other, is_chosen in [("q", "twin", heads), ("twin", "q", ~heads)]:
            error = self._error(state, sample, own, other)
            writes[own] = only_if(is_chosen, self.approximator.gradient(state[own], error, *pair))
        return writes

    def _error(self, state: State, t: Transition, own: str, other: str) -> jax.Array:
        q = self.approximator
        choice = greedy(q.at(state[own], t.next_state), t.next_allowed)
        following = (choice * q.at(state[other], t.next_state)).sum()
        return t.reward + t.discount * following - q.value(state[own], t.state, t.action)

    def estimate(self, state: State) -> jax.Array:
        return (state["q"] + state["twin"]) / 2


class ZapQLearning(_Greedy):
    """Q-learning with the gain `Zap`, whose covariance is the least. It is `QLearning(Zap(...))`.

        u = discount * x(s', greedy) - x(s, a)
        A += beta * (outer(x(s, a), u) - A)
        q -= alpha * inverse(A) @ x(s, a) * (r + u @ q)

    Here x is the features, which are one-hot for a table. With alpha ~ 1/n, alpha / beta -> 0 and
    a unique optimal policy, a table converges to Q*, and weights to the root of the mean field.

    Args:
        step_size, matrix_step_size, caution: those of `Zap`. The others are `QLearning`'s.

    Devraj and Meyn, "Fastest Convergence for Q-Learning", arXiv 1707.03770; Chen and others, "Zap
    Q-Learning with Nonlinear Function Approximation", NeurIPS 2020.

    >>> import sajax as sj
    >>> algorithm = sj.ZapQLearning(step_size=0.5)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1)), sj.Transition(0, 0, 1.0, 0.5, 0))
    >>> algorithm.estimate(state).tolist()  # A is -0.5
    [[1.0]]
    """

    matrix_step_size: Schedule
    caution: Scalar

    def __init__(
        self,
        step_size: ScheduleLike | None = None,
        matrix_step_size: ScheduleLike | None = None,
        behaviour: Any = None,
        start: Any = 0.0,
        features: Any = None,
        caution: Scalar = 0.5,
    ) -> None:
        zap = Zap(step_size, matrix_step_size, caution)
        self.represent(features, None, start)
        self.learn(zap.schedule, "global", behaviour, is_dense=True)
        self.matrix_step_size = zap.matrix_schedule
        self.caution = zap.caution

    def gains(self) -> dict[str, Gain]:
        assert isinstance(self.step_size, Schedule)
        return {"q": Zap(self.step_size, self.matrix_step_size, self.caution)}
