"""Where on-policy methods for action values converge."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sajax.exact.control import solve
from sajax.exact.evaluation import evaluate
from sajax.exact.td import td_fixed_point
from sajax.models.mdp import MDP

_MOST_ITERATIONS = 300
_UNDAMPED_ITERATIONS = 30


def own_action_values(mdp: MDP, policy_of: Callable[[np.ndarray], Any]) -> np.ndarray:
    """The Q that is the value of `policy_of(Q)`. It is sought from above and below, as a softmax
    can have several."""
    starts = (solve(mdp).q, evaluate(mdp).q)
    first, second = (_settled(mdp, policy_of, np.where(mdp.action_mask, q, 0)) for q in starts)
    if np.abs(first - second).max() > 1e-7 * np.abs(first).max():
        raise ValueError("several tables are the values of their own policy")
    return first


def _settled(mdp: MDP, policy_of: Callable[[np.ndarray], Any], q: np.ndarray) -> np.ndarray:
    for iteration in range(_MOST_ITERATIONS):
        with jax.enable_x64(True):
            policy = np.asarray(policy_of(q))
        values = np.where(mdp.action_mask, evaluate(mdp, policy).q, 0)
        if np.abs(values - q).max() <= 1e-11 * np.abs(values).max():
            return values
        q = values if iteration < _UNDAMPED_ITERATIONS else q + (values - q) / 4
    raise ValueError("no table was found that is the value of its own policy")


def sarsa_fixed_point(
    mdp: MDP, features: np.ndarray, policy: np.ndarray, start: Any, **options: Any
) -> np.ndarray:
    """The weights of linear SARSA under a fixed policy, which is TD on the chain of pairs.

    Features `[state, feature]` have weights for each action. The `options` are `td_fixed_point`'s.
    """
    n_actions, pairs = mdp.n_actions, mdp.n_states * mdp.n_actions
    shape = features.shape[2:] or (n_actions, features.shape[1])
    rows = features.reshape(pairs, -1) if features.ndim == 3 else _blocks(features, n_actions)

    def listed(array: Any) -> np.ndarray:
        return np.broadcast_to(array, (*mdp.probability.shape, n_actions)).reshape(pairs, 1, -1)

    chain = MDP(
        listed(mdp.probability[..., None] * policy[mdp.next_state]),
        listed(mdp.next_state[..., None] * n_actions + np.arange(n_actions)),
        listed(mdp.reward[..., None]),
        listed(mdp.terminated[..., None]),
        discount=mdp.discount,
        start=(mdp.start[:, None] * policy).ravel(),
        time_limit=mdp.time_limit,
    )
    start = np.broadcast_to(start, shape).ravel()
    return td_fixed_point(chain, rows, start=start, **options).reshape(shape)


def _blocks(features: np.ndarray, n_actions: int) -> np.ndarray:
    return np.einsum("sf,ab->sabf", features, np.eye(n_actions)).reshape(
        -1, n_actions * features.shape[1]
    )
