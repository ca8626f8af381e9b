"""What the average-reward algorithms have in common."""

from typing import Any

import jax.numpy as jnp

from sajax import _checks as checks
from sajax.models.mdp import MDP
from sajax.models.transition import Transition


def undiscounted(t: Transition) -> Transition:
    """An ending, which only an environment or a caller can bring, voids the run."""
    return t._replace(
        reward=jnp.where(t.ended, jnp.nan, t.reward), discount=jnp.ones_like(t.discount)
    )


def require_recurrent(mdp: MDP, policy: Any, sampling: str, name: str, state: int) -> None:
    from sajax.models.visits import Visits

    visits = Visits(mdp, policy, sampling)
    if not (visits.states & ~visits.abandoned)[checks.integer(name, state, 0, mdp.n_states - 1)]:
        raise ValueError(f"{name}={state} is not visited for ever; name a state that is")


def require_no_end(algorithm: Any, problem: Any, sampling: str) -> None:
    """Average reward is that of one endless path."""
    name = type(algorithm).__name__
    if getattr(problem, "is_episodic", False):
        raise ValueError(
            f"this {name} learns an average reward, which needs a path that never ends, "
            "but the problem has terminations or a time limit"
        )
    if isinstance(problem, MDP) and sampling != "synchronous":
        from sajax.models.visits import Visits

        if not Visits(problem, algorithm.fixed_policy(problem)).is_ergodic:
            raise ValueError(
                f"this {name} learns one average reward, but that depends on which closed set of "
                "states a run enters"
            )
