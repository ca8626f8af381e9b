"""On-policy control: SARSA, and expected SARSA."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax._checks import Scalar
from sajax.algorithms.base import State
from sajax.algorithms.control import Bootstrapping, Tracing, next_action_of
from sajax.algorithms.exploration import (
    TENTH_RANDOM,
    Behaviour,
    Exploration,
    as_behaviour,
    fixed,
    probabilities,
    require_cover,
)
from sajax.algorithms.gains.base import Clock
from sajax.algorithms.traces import as_lam, has_trace
from sajax.models.mdp import MDP
from sajax.models.transition import Transition
from sajax.schedules import Constant


class SARSA(Tracing):
    """SARSA and, with `lam`, SARSA(lambda). The estimate is the table Q, or the weights.

        z = discount * lam * z + gradient of Q(s, a)
        q += alpha * (r + discount * Q(s', a') - Q(s, a)) * z

    Here a' is the action then taken. If every pair's steps meet the Robbins-Monro conditions, a
    table converges to the values of its own behaviour: those of a fixed policy, of the best
    epsilon-greedy one, or Q* if exploration fades and yet never stops.

    The arguments are those of `QLearning`, but the behaviour is `EpsilonGreedy(0.1)` by default.

    Singh, Jaakkola, Littman and Szepesvari, Machine Learning 38, 2000.

    >>> import sajax as sj
    >>> algorithm = sj.SARSA(step_size=0.5, start=[[0.0, 8.0]])
    >>> state = algorithm.init(sj.Spaces(n_states=1, n_actions=2))
    >>> state = algorithm.update(state, sj.Transition(0, 1, 2.0, 0.5, 0, next_action=0))
    >>> algorithm.estimate(state).tolist()
    [[0.0, 5.0]]
    """

    def __init__(
        self,
        step_size: Any = None,
        clock: Clock = "local",
        behaviour: Any = TENTH_RANDOM,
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

    def bootstrap(self, state: State, t: Transition) -> jax.Array:
        return self.approximator.value(state["q"], t.next_state, next_action_of(self, t))

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray:
        if self.is_table:
            return self.table_limit(problem, sampling, self.behaviour)
        from sajax.exact.action_values import sarsa_fixed_point

        self.require_one_limit()
        options = {"lam": self.lam, "replacing": self.trace == "replacing"}
        return sarsa_fixed_point(
            problem, self.features, self.fixed_policy(problem), self.start, **options
        )


class ExpectedSARSA(Bootstrapping):
    """SARSA with the mean over the next action. The estimate is the table Q, or the weights.

        q += alpha * (r + discount * sum(policy(s') * Q(s')) - Q(s, a)) * gradient of Q(s, a)

    It has the limit and conditions of `SARSA`, and less noise. With a `policy` of its own, it
    learns that one's values off-policy, and needs no importance ratio.

    Args:
        policy: a policy, "uniform", `EpsilonGreedy` or `Softmax`; by default the behaviour. The
            others are those of `SARSA`.

    van Seijen and others, "A theoretical and empirical analysis of Expected Sarsa", ADPRL 2009.

    >>> import sajax as sj
    >>> algorithm = sj.ExpectedSARSA(step_size=0.5, behaviour=None, start=[[0.0, 8.0]])
    >>> state = algorithm.init(sj.Spaces(n_states=1, n_actions=2))
    >>> algorithm.estimate(algorithm.update(state, sj.Transition(0, 1, 2.0, 0.5, 0))).tolist()
    [[0.0, 6.0]]
    """

    policy: Behaviour

    def __init__(
        self,
        step_size: Any = None,
        clock: Clock = "local",
        behaviour: Any = TENTH_RANDOM,
        start: Any = 0.0,
        *,
        policy: Any = None,
        features: Any = None,
        network: Any = None,
    ) -> None:
        self.represent(features, network, start)
        self.learn(step_size, clock, behaviour, is_dense=False)
        self.policy = as_behaviour("policy", policy)

    @property
    def target(self) -> Behaviour:
        return self.behaviour if self.policy is None else self.policy

    def bootstrap(self, state: State, t: Transition) -> jax.Array:
        q = self.action_values(state, t.next_state)
        return jnp.sum(probabilities(self.target, state, t.next_state, q, t.next_allowed) * q)

    def check(self, problem: Any, sampling: str) -> None:
        super().check(problem, sampling)
        if self.policy is not None and not isinstance(self.policy, Exploration):
            require_cover(
                problem, fixed(problem, self.policy, "policy"), self.fixed_policy(problem), sampling
            )

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray | None:
        if self.is_table:
            return self.table_limit(problem, sampling, self.target)
        if isinstance(self.target, Exploration) and not isinstance(self.target.rate, Constant):
            raise ValueError(
                "with features, the policy that it evaluates must have a constant rate"
            )
        return self.require_one_limit()
