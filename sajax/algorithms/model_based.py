"""Learning a model, and planning in it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._indexing import read
from sajax.algorithms.base import Algorithm, Meaning, Problem, State, Writes, table_shape
from sajax.algorithms.control import Control
from sajax.algorithms.exploration import allowed_at, as_policy, mask_memory
from sajax.algorithms.gains.base import MEAN, Gain
from sajax.algorithms.writes import Assign, Increment, only_if
from sajax.exact.planning import planned
from sajax.exact.policies import greedy
from sajax.models.mdp import MDP
from sajax.models.outcome_lists import check_size
from sajax.models.recording import Recording
from sajax.models.transition import Transition


class _Modelling(Algorithm):
    """For each pair, the successors seen, and the "means" of the reward, of 1 less the discount,
    and of the discounted indicator of each successor. A termination needs no successor."""

    def first_model(self, spaces: Any) -> dict[str, Any]:
        shape = table_shape(self, spaces)
        check_size((*shape, width := spaces.most_successors or shape[0]))
        return mask_memory(spaces) | {
            "successors": jnp.full((*shape, width), -1, jnp.int32),
            "means": jnp.zeros((*shape, 2 + width)),
        }

    def gains(self) -> dict[str, Gain]:
        return {"means": MEAN}

    @property
    def iterates(self) -> tuple[str, ...]:
        return ()

    def observed(self, state: State, t: Transition) -> Writes:
        pair, row = t[:2], read(state["successors"], *t[:2])
        is_first_free = jnp.arange(len(row), dtype=jnp.int32) == (row >= 0).sum(dtype=jnp.int32)
        is_listed = row == t.next_state
        is_slot = jnp.where(is_listed.any(), is_listed, is_first_free) & (t.discount > 0)
        # Only transitions from another MDP than that of `init` can find the list full.
        reward = jnp.where(is_slot.any() | (t.discount == 0), t.reward, jnp.nan)
        seen = jnp.concatenate(
            [jnp.stack([reward, 1 - t.discount]), jnp.where(is_slot, t.discount, 0)]
        )
        return {
            "successors": Assign(jnp.where(is_slot, t.next_state, row), pair),
            "means": Increment(seen - read(state["means"], *pair), pair),
        }

    def visits(self, state: State) -> jax.Array:
        return state["means.visits"][..., 0]

    def plan(self, state: State, is_known: jax.Array, default: Any, q: jax.Array) -> jax.Array:
        """The optimal Q of the model in which pairs that are not known pay `default` and end."""
        means, successors = state["means"], jnp.maximum(state["successors"], 0)
        flow = jnp.where(is_known[..., None], means[..., 2:], 0)
        reward = jnp.where(is_known, means[..., 0], default)
        leak = jnp.where(is_known, means[..., 1], 1)
        return planned(reward, leak, flow, successors, state.arrays.get("allowed"), q)

    def spaces_of(self, problem: Any, sampling: str) -> Any:
        spaces = super().spaces_of(problem, sampling)
        if isinstance(problem, MDP):
            width = min(problem.probability.shape[-1], problem.n_states)
        elif isinstance(problem, Recording):
            t = problem.log.transitions
            pairs = np.unique([t.state, t.action, t.next_state], axis=1)[:2]
            width = int(np.unique(pairs, axis=1, return_counts=True)[1].max())
        else:
            return spaces
        return dataclasses.replace(spaces, most_successors=width)


class PlugIn(_Modelling, Control):
    """The certainty-equivalent learner. The estimate is the optimal Q of the empirical model.

        P[s, a, s'] = count(s, a, s') / count(s, a),    R[s, a] = the mean reward

    A pair that has no sample yet keeps its `start`. It converges to Q* if every pair is sampled for
    ever, with the least covariance of any method. A step only counts; `estimate` solves the model.

    Args:
        behaviour: a fixed policy; by default uniform.

    Azar, Munos and Kappen, "Minimax PAC bounds on the sample complexity of reinforcement learning
    with a generative model", Machine Learning 91, 2013.

    >>> import sajax as sj
    >>> algorithm = sj.PlugIn()
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1)), sj.Transition(0, 0, 1.0, 0.5, 0))
    >>> print(algorithm.estimate(state).round(4))
    [[2.]]
    """

    def __init__(self, behaviour: Any = None, start: Any = 0.0) -> None:
        self.represent(start=start)
        self.behaviour = as_policy("behaviour", behaviour)

    def initial(self, spaces: Any) -> dict[str, Any]:
        return self.first_model(spaces) | super().initial(spaces)

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        return self.observed(state, sample)

    def estimate(self, state: State) -> jax.Array:
        return self.plan(state, self.visits(state) > 0, state["q"], state["q"])

    def exact_limit(self, problem: MDP, sampling: str) -> np.ndarray:
        return self.table_limit(problem, sampling)


class RMax(_Modelling):
    """A pair is worth the largest value until it has m samples. The estimate is the policy.

    At its m-th sample a pair's empirical model is frozen, and the whole model is solved again. The
    policy is greedy, with ties broken at random. With high probability it is within eps of optimal
    on all but polynomially many steps, if m is of the order of `states / (eps^2 (1 - discount)^4)`.

    Args:
        samples: m.
        largest_value: a bound on every value; by default from the MDP's largest mean reward.

    Brafman and Tennenholtz, Journal of Machine Learning Research 3, 2002; Strehl, Li and Littman,
    Journal of Machine Learning Research 10, 2009.

    >>> import sajax as sj
    >>> algorithm = sj.RMax(samples=1, largest_value=10)
    >>> state = algorithm.init(sj.Spaces(n_states=1, n_actions=2))
    >>> state = algorithm.update(state, sj.Transition(0, 0, 1.0, 0.5, 0))
    >>> state["q"].tolist(), algorithm.estimate(state).tolist()
    ([[6.0, 10.0]], [[0.0, 1.0]])
    """

    samples: Scalar
    largest_value: Scalar | None

    def __init__(self, samples: int = 100, largest_value: Scalar | None = None) -> None:
        self.samples, self.largest_value = checks.count("samples", samples), None
        if largest_value is not None:
            self.largest_value = checks.number("largest_value", largest_value)

    def initial(self, spaces: Any) -> dict[str, Any]:
        model = self.first_model(spaces)
        largest = spaces.largest_value if self.largest_value is None else self.largest_value
        if largest is None:
            raise ValueError(
                "RMax needs largest_value=, since the problem shows no bound on values"
            )
        q = jnp.full(table_shape(self, spaces), largest, float)
        return model | {"q": q, "largest": jnp.asarray(largest, float), "is_stale": False}

    def act(self, state: State, observation: Any) -> jax.Array:
        return greedy(read(state["q"], observation), allowed_at(state, observation))

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        count = read(state["means.visits"], sample.state, sample.action, 0).astype(float)
        writes = self.observed(state, sample)
        writes = {name: only_if(count < self.samples, write) for name, write in writes.items()}
        return writes | {"is_stale": Assign(count + 1 == self.samples)}

    def must_settle(self, state: State) -> jax.Array:
        return state["is_stale"]

    def settle(self, state: State) -> Writes:
        is_known = self.visits(state).astype(float) >= self.samples
        q = self.plan(state, is_known, state["largest"], state["q"])
        return {"q": Assign(q), "is_stale": Assign(False)}

    def estimate(self, state: State) -> jax.Array:
        return greedy(state["q"], state.arrays.get("allowed"))

    def fixed_policy(self, mdp: Any) -> None:
        return None

    def meaning(self, problem: Problem) -> Meaning:
        return "policy"

    def spaces_of(self, problem: Any, sampling: str) -> Any:
        spaces = super().spaces_of(problem, sampling)
        if not isinstance(problem, MDP):
            return spaces
        return dataclasses.replace(spaces, largest_value=_largest_value(problem))


def _largest_value(mdp: MDP) -> Scalar | None:
    xp, is_certain = checks.namespace(mdp), mdp.probability > 0
    if checks.is_traced(mdp.discount) or mdp.discount < 1:
        return xp.maximum(xp.where(mdp.action_mask, mdp.mean_reward, 0).max(), 0) / (
            1 - mdp.discount
        )
    if checks.is_traced(mdp) or (mdp.reward[is_certain & ~mdp.terminated] > 0).any():
        return None
    return float(mdp.reward[is_certain].max(initial=0))  # only the last step can pay
