"""Bandits, as MDPs of one state and discount 0 whose actions are the arms."""

from typing import Any

import numpy as np

from sajax import _checks as checks
from sajax.models.mdp import MDP


def bernoulli_bandit(means: Any = (0.9, 0.8, 0.8, 0.8, 0.7, 0.7, 0.7, 0.6, 0.6, 0.6)) -> MDP:
    """Arms that pay 1 with those probabilities, and otherwise 0."""
    means = checks.finite("means", means)
    if means.ndim != 1 or not means.size:
        raise ValueError(f"means must list a probability for each arm, got shape {means.shape}")
    checks.refuse_any((means < 0) | (means > 1), means, "means must be from 0 to 1", ["arm"])
    return bounded_bandit([0, 1], np.column_stack([1 - means, means]))


def bounded_bandit(
    rewards: Any = (0, 0.25, 0.5, 0.75, 1),
    probabilities: Any = ((0.1, 0.1, 0.2, 0.3, 0.3), (0.2, 0.2, 0.2, 0.2, 0.2), (0, 0, 1, 0, 0)),
) -> MDP:
    """Arm i pays `rewards[i, k]`, or `rewards[k]`, with the chance `probabilities[i, k]`."""
    if (probabilities := checks.floats("probabilities", probabilities)).ndim != 2:
        raise ValueError(f"probabilities must have axes (arm, outcome), got {probabilities.shape}")
    probabilities = checks.laws("probabilities", probabilities, ["arm", "outcome"])
    rewards = checks.finite("rewards", rewards)
    if rewards.shape not in (probabilities.shape, probabilities.shape[1:]):
        raise ValueError(
            f"rewards has shape {rewards.shape}, but probabilities has {probabilities.shape}"
        )
    return MDP(
        probabilities[None], 0, np.broadcast_to(rewards, (1, *probabilities.shape)), discount=0
    )
