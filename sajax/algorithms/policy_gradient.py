"""Ascent along the policy gradient: exact, or from the returns of episodes."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from sajax import _checks as checks
from sajax.algorithms import episodes
from sajax.algorithms.approximators import unit_step
from sajax.algorithms.base import Algorithm, State, Writes, table_shape
from sajax.algorithms.endless import require_recurrent
from sajax.algorithms.gains.base import Gain
from sajax.algorithms.gains.step_sizes import as_step_size
from sajax.algorithms.gains.unit_free import Normalised
from sajax.algorithms.policy_search import Actor, Criticised, Sampled
from sajax.algorithms.writes import Assign, Increment
from sajax.exact.gradients import natural_gradient, policy_gradient
from sajax.models.mdp import MDP
from sajax.models.transition import Transition


class ExactPolicyGradient(Actor):
    """`actor += alpha * gradient of the objective`, from the model. The estimate is the policy.

    The objective is the value under the start law, or the gain. With small enough steps it rises
    to a stationary point, which for a table is the optimum if every state can be reached. It can
    linger very long near a worse policy, which the natural gradient does not. A step solves the
    MDP, which is the sample that `update` takes. All seeds give the same run.

    Args:
        step_size: a schedule or a gain. By default it is `Normalised`, with a length that falls as
            n^-0.3, so that the size of the rewards does not matter.
        natural: whether to follow the natural gradient. The others are those of `ActorCritic`.

    Sutton and others, "Policy gradient methods for reinforcement learning with function
    approximation", NeurIPS 1999; Agarwal and others, Journal of Machine Learning Research 22, 2021.

    >>> import sajax as sj
    >>> algorithm, bandit = sj.ExactPolicyGradient(4.0), sj.problems.bernoulli_bandit([0, 1])
    >>> algorithm.update(algorithm.init(bandit), bandit)["actor"].tolist()
    [[-1.0, 1.0]]
    """

    natural: bool = eqx.field(static=True)

    def __init__(
        self,
        step_size: Any = None,
        *,
        criterion: str = "discounted",
        natural: bool = False,
        features: Any = None,
        network: Any = None,
        start: Any = 0.0,
    ) -> None:
        self.represent(features, network, start)
        length = unit_step(self.features, network, degree=1, scale=0.5, power=0.3)
        self.step_size = as_step_size("step_size", step_size, Normalised(length))
        self.criterion, self.natural = criterion, checks.flag("natural", natural)

    @property
    def needs_model(self) -> bool:
        return True

    def accepted(self, state: State, sample: Any) -> MDP:
        if not isinstance(sample, MDP):
            raise TypeError(f"the sample of an exact gradient is the MDP, got {sample!r:.60}")
        return sample

    def propose(self, state: State, sample: MDP, key: Any) -> Writes:
        gradient = natural_gradient if self.natural else policy_gradient
        policy = partial(self.policy_table, state)
        return {
            "actor": Increment(gradient(sample, policy, state["actor"], criterion=self.criterion))
        }


class REINFORCE(episodes.Episodic, Criticised):
    """The policy gradient from the returns G of each episode. The estimate is the policy.

        actor += alpha * discount^t * (G - v(s)) * gradient of log policy(a | s)
        critic += beta * (G - v(s)) * gradient of v(s)

    The policy and v are those with which the episode was played, and v is 0 without a `baseline`.
    The direction is unbiased, so with Robbins-Monro steps the gradient tends to 0. A return that a
    time limit cuts off ends with v. Under average reward an episode runs between visits to
    `reset_state`, which every policy must return to, and sums the rewards less the tracked gain.

    The other arguments are those of `ActorCritic`, and the `longest_episode` of `MonteCarlo`.

    Williams, Machine Learning 8, 1992; Marbach and Tsitsiklis, IEEE Transactions on Automatic
    Control 46, 2001.

    >>> import sajax as sj
    >>> algorithm = sj.REINFORCE(step_size=1.0)
    >>> state = algorithm.init(sj.Spaces(n_states=1, n_actions=2))
    >>> algorithm.update(state, sj.Transition(0, 1, 2.0, 0.0, 0, ended=True))["actor"].tolist()
    [[-1.0, 1.0]]
    """

    baseline: bool = eqx.field(static=True)
    reset_state: int = eqx.field(static=True)
    longest_episode: int | None = eqx.field(static=True)

    def __init__(
        self,
        step_size: Any = None,
        critic_step_size: Any = None,
        *,
        baseline: bool = False,
        criterion: str = "discounted",
        reset_state: int = 0,
        features: Any = None,
        network: Any = None,
        critic_features: Any = None,
        critic_network: Any = None,
        start: Any = 0.0,
        longest_episode: int | None = None,
    ) -> None:
        self.represent(features, network, start)
        self.criticise(critic_step_size, critic_features, critic_network)
        self.climb(step_size, criterion, scale=30)
        self.baseline = checks.flag("baseline", baseline)
        self.reset_state = checks.integer("reset_state", reset_state, 0)
        self.longest_episode = episodes.as_length(longest_episode)
        if not baseline and (critic_features is not None or critic_network is not None):
            raise ValueError("a critic is used only with baseline=True")

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces) if self.baseline else Sampled.initial(self, spaces)
        if self.is_average:
            checks.integer("reset_state", self.reset_state, 0, table_shape(self, spaces)[0] - 1)
        notes = {"surprise": jnp.zeros(spaces.n_actions), "baseline": 0.0}
        return (
            arrays | episodes.first_arrays(spaces, self.longest_episode, **notes) | {"reach": 1.0}
        )

    def gains(self) -> dict[str, Gain]:
        return super().gains() if self.baseline else Sampled.gains(self)

    def _value(self, state: State, observation: Any) -> Any:
        return self.critic.at(state["critic"], observation) if self.baseline else 0.0

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        t, writes = self.relative(state, sample)
        if self.is_average:
            is_back = t.next_state == self.reset_state
            t = t._replace(ended=t.ended | is_back, discount=jnp.where(is_back, 0.0, 1.0))
        surprise = state["reach"] * self.surprise(state, t.state, t.action)
        following, baseline = self._value(state, t.next_state), self._value(state, t.state)
        writes |= episodes.append(state, t, following, surprise=surprise, baseline=baseline)
        return writes | {"reach": Assign(jnp.where(t.ended, 1, state["reach"] * t.discount))}

    def settle(self, state: State) -> Writes:
        step, writes = episodes.last_unread(state)
        amount = (step["return"] - step["baseline"]) * step["surprise"]
        writes["actor"] = self.approximator.pulled_back(state["actor"], step["state"], amount)
        if self.baseline:
            error = step["return"] - self._value(state, step["state"])
            writes["critic"] = self.critic.gradient(state["critic"], error, step["state"])
        return writes

    def td_error(self, state: State, sample: Transition) -> Any:
        return super().td_error(state, sample) if self.baseline else None

    def estimate(self, state: State) -> jax.Array:
        return self.unless_overflowed(state, super().estimate(state))

    def spaces_of(self, problem: Any, sampling: str) -> Any:
        base = Algorithm if self.is_average else episodes.Episodic
        return base.spaces_of(self, problem, sampling)

    def check(self, problem: Any, sampling: str) -> None:
        super().check(problem, sampling)
        if not self.is_average:
            episodes.require_ends(self, problem, may_be_cut=True)
        elif isinstance(problem, MDP):
            require_recurrent(problem, None, sampling, "reset_state", self.reset_state)
