"""Algorithms for bandits: MDPs of one state and discount 0, with rewards from 0 to 1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._counts import Count
from sajax.algorithms.base import Algorithm, Meaning, Problem, State, Writes, table_shape
from sajax.algorithms.exploration import allowed_at, mask_memory
from sajax.algorithms.gains.base import MEAN, Gain
from sajax.algorithms.writes import Assign, Increment, as_dense
from sajax.exact.policies import greedy, mixed
from sajax.models.mdp import MDP
from sajax.models.recording import Recording
from sajax.models.transition import Transition
from sajax.sampling import streams


class _Bandit(Algorithm):
    """Keeps each arm's mean reward. The estimate is those "means", as a table of one row."""

    def initial(self, spaces: Any) -> dict[str, Any]:
        if (shape := table_shape(self, spaces))[0] != 1:
            raise ValueError(f"{type(self).__name__} needs a bandit, of one state, not {shape[0]}")
        return {"means": jnp.zeros(shape)} | mask_memory(spaces)

    def gains(self) -> dict[str, Gain]:
        return {"means": MEAN}

    @property
    def iterates(self) -> tuple[str, ...]:
        return ()

    def plays(self, state: State) -> jax.Array:
        """How often each arm has been played."""
        return Count(state["means.visits"][0], state["means.visits_high"][0]).as_float()

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        is_played = jnp.arange(state["means"].size, dtype=jnp.int32) == sample.action
        return {"means": Increment(sample.reward - state["means"], where=is_played[None])}

    def estimate(self, state: State) -> jax.Array:
        return state["means"]

    def fixed_policy(self, mdp: Any) -> None:
        return None

    def meaning(self, problem: Problem) -> Meaning:
        return "q"

    def check(self, problem: Any, sampling: str) -> None:
        if isinstance(problem, Recording):
            raise ValueError(f"{type(self).__name__} must choose its own arms, which a log cannot")
        if not isinstance(problem, MDP) or problem.n_states > 1:
            return
        name, is_possible = type(self).__name__, problem.probability > 0
        if not problem.is_bandit:
            raise ValueError(f"{name} needs a bandit, of discount 0, not {problem.discount}")
        rule = f"{name} needs rewards from 0 to 1"
        if problem.reward_std is not None and problem.reward_std[is_possible].any():
            raise ValueError(f"{rule}, which Gaussian noise does not keep to")
        is_outside = is_possible & ((problem.reward < 0) | (problem.reward > 1))
        checks.refuse_any(is_outside, problem.reward, rule, problem.axes)

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray:
        return np.asarray(problem.mean_reward)


class UCB1(_Bandit):
    """Play each arm once, and then the largest `mean + sqrt(c * ln(n) / plays)` after n plays.

    With c = 2 the expected regret is at most `8 ln(n) sum(1 / gap) + (1 + pi^2 / 3) sum(gap)`, over
    the worse arms. The estimate is the arms' mean rewards, and ties are broken at random.

    Auer, Cesa-Bianchi and Fischer, Machine Learning 47, 2002, Theorem 1.

    >>> import sajax as sj
    >>> algorithm = sj.UCB1()
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1, 2)), sj.Transition(0, 0, 1.0, 0.0, 0))
    >>> algorithm.act(state, 0).tolist()
    [0.0, 1.0]
    """

    c: Scalar

    def __init__(self, c: Scalar = 2.0) -> None:
        self.c = checks.number("c", c, 0)

    def act(self, state: State, observation: Any) -> jax.Array:
        plays, n = self.plays(state), jnp.maximum(state.step.as_float(), 1)
        index = state["means"][0] + jnp.sqrt(self.c * jnp.log(n) / jnp.maximum(plays, 1))
        return greedy(jnp.where(plays > 0, index, jnp.inf), allowed_at(state, 0))


class EpsilonNGreedy(_Bandit):
    """At play n, a uniform arm with chance `min(1, c * arms / (d^2 n))`, or else the best mean.

    The regret is logarithmic if c > 5 and d is at most the least gap to the best arm. A smaller c
    is often better, and too small a one makes the regret a power of n.

    Auer, Cesa-Bianchi and Fischer, Machine Learning 47, 2002, Theorem 3.

    >>> import sajax as sj
    >>> algorithm = sj.EpsilonNGreedy(c=0.125, d=0.5)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1, 2)), sj.Transition(0, 0, 1.0, 0.0, 0))
    >>> algorithm.act(state, 0).tolist()
    [0.75, 0.25]
    """

    c: Scalar
    d: Scalar

    def __init__(self, c: Scalar = 6.0, d: Scalar = 0.1) -> None:
        self.c, self.d = checks.number("c", c, 0), checks.number("d", d, 0, 1, open_low=True)

    def act(self, state: State, observation: Any) -> jax.Array:
        means, allowed = state["means"][0], allowed_at(state, 0)
        arms = len(means) if allowed is None else allowed.sum()
        epsilon = self.c * arms / (self.d**2 * (state.step.as_float() + 1))
        return mixed(means, jnp.minimum(epsilon, 1), allowed)


class ThompsonSampling(_Bandit):
    """Play the arm with the largest draw from `Beta(1 + successes, 1 + failures)`.

    A reward r counts as a success with probability r, so any rewards from 0 to 1 will do. The
    regret is logarithmic, and for Bernoulli arms asymptotically the least possible. Each `update`
    draws the next arm.

    Agrawal and Goyal, "Analysis of Thompson Sampling for the multi-armed bandit problem", 2012.

    >>> import sajax as sj
    >>> algorithm, t = sj.ThompsonSampling(), sj.Transition(0, 1, 1.0, 0.0, 0)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1, 2)), t, jax.random.key(0))
    >>> state["outcomes"].tolist()  # the successes and the failures of each arm
    [[0, 1], [0, 0]]
    """

    @property
    def needs_key(self) -> bool:
        return True

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays, outcomes = super().initial(spaces), jnp.zeros((2, spaces.n_actions), jnp.uint32)
        draws = jnp.zeros(spaces.n_actions)  # tied, as the priors are alike
        return arrays | {"outcomes": outcomes, "outcomes_high": outcomes, "draws": draws}

    def act(self, state: State, observation: Any) -> jax.Array:
        return greedy(state["draws"], allowed_at(state, 0))

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        is_failure = streams.uniform(streams.words_from(key)) > sample.reward
        seen = as_dense(
            Increment(jnp.uint32(1), (is_failure, sample.action)), state["outcomes"].shape
        )
        outcomes = Count(state["outcomes"], state["outcomes_high"]).plus(seen)
        successes, failures = streams.gamma(key, 1 + outcomes.as_float())
        return super().propose(state, sample, key) | {
            "outcomes": Assign(outcomes.low),
            "outcomes_high": Assign(outcomes.high),
            "draws": Assign(successes / (successes + failures)),
        }
