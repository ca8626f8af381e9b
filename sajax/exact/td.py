"""Where TD(lambda), n-step TD and average-reward TD converge."""

from itertools import zip_longest
from typing import Any

import numpy as np

from sajax import _checks as checks
from sajax.exact.evaluation import on_host, policy_values
from sajax.models.chains import policy_chain
from sajax.models.mdp import MDP
from sajax.models.resolvents import fundamental
from sajax.models.visits import Visits


def td_fixed_point(
    mdp: MDP,
    features: Any = None,
    lam: Any = 0.0,
    policy: Any = None,
    *,
    n_steps: int = 1,
    criterion: str = "discounted",
    sampling: str = "markov",
    start: Any = 0.0,
    behaviour: Any = None,
    emphatic: bool = False,
    replacing: bool = False,
) -> np.ndarray:
    """The weights at which the mean update of TD is zero; without `features`, a table.

    States count as often as `sampling` visits them. Directions in which no update ever moves
    (unvisited states, dependent features) keep their `start`. With `lam=1` the weights are the
    least-squares fit to the policy's values.

    Args:
        n_steps: above 1, the fixed point of n-step TD, which takes no `lam`.
        criterion: "average" fits the bias up to a constant, so no combination of the features may
            be constant. `lam=1` then stands for the limit as lam nears 1.
        behaviour: the policy that is followed, if it is not the one evaluated. Off-policy, the
            fixed point may be one that plain TD moves away from.
        emphatic: whether states count as emphatic TD weights them.
        replacing: whether the trace replaces, for features that are 0 or 1.
    """
    mdp = on_host(mdp, features, lam, policy, start, behaviour)
    td = MeanUpdate(mdp, lam, policy, n_steps, criterion, sampling, behaviour, emphatic, replacing)
    if features is not None:
        return td.root(td.checked(features), start)
    if td.is_average:
        raise ValueError("a table fixes the bias only up to a constant; evaluate() gives it")
    # A time limit can leave states that are bootstrapped from and never updated.
    start, states = np.broadcast_to(np.asarray(start, float), mdp.n_states), td.visits.states
    frozen = mdp.frozen(~states[:, None] & mdp.action_mask, start[:, None])
    return np.where(states, policy_values(frozen, td.policy), start)


class MeanUpdate:
    """The mean update `traces.T @ (reward + discount * P v - v)` at `v = features @ w`."""

    def __init__(
        self,
        mdp: MDP,
        lam: Any,
        policy: Any,
        n_steps: int,
        criterion: str,
        sampling: str,
        behaviour: Any = None,
        emphatic: bool = False,
        replacing: bool = False,
    ) -> None:
        self.emphatic = checks.flag("emphatic", emphatic)
        self.replacing = checks.flag("replacing", replacing)
        self.mdp, self.is_average = mdp, checks.is_average(criterion)
        self.lam = float(checks.number("lam", lam, 0, 1))
        self.n_steps = checks.integer("n_steps", n_steps, 1)
        if self.lam > 0 and self.n_steps > 1:
            raise ValueError("give lam or n_steps, not both")
        if (behaviour is not None or emphatic or replacing) and (self.is_average or n_steps > 1):
            raise ValueError("behaviour, emphatic and replacing are for discounted TD(lambda)")
        if emphatic and replacing:
            raise ValueError("an emphatic trace accumulates")
        needs_path = self.lam > 0 or self.n_steps > 1 or emphatic
        if checks.choice("sampling", sampling, checks.SAMPLINGS) != "markov" and needs_path:
            raise ValueError(f"a trace needs Markov sampling, not {sampling!r}")
        if self.is_average and (mdp.can_terminate or mdp.time_limit or sampling == "synchronous"):
            raise ValueError("average-reward TD needs the stationary law of a path that never ends")
        self.policy = np.asarray(mdp.as_policy(policy))
        self.visits = visits = Visits(mdp, policy if behaviour is None else behaviour, sampling)
        is_missed = visits.states[:, None] & (self.policy > 0) & (visits.policy == 0)
        checks.refuse_any(is_missed, visits.policy, "the behaviour must cover the policy", mdp.axes)
        self.chain, self.ending = visits.chain, visits.ending
        if behaviour is not None:
            self.chain, self.ending = policy_chain(mdp, self.policy)
        self.discount = 1.0 if self.is_average else float(mdp.discount)
        self.reward = (self.policy * np.asarray(mdp.mean_reward)).sum(-1)

    def checked(self, features: Any) -> np.ndarray:
        """The features; under average reward less their mean, which moves no fixed point."""
        features, size = np.asarray(checks.finite("features", features)), self.mdp.n_states
        if features.ndim != 2 or len(features) != size or not features.size:
            raise ValueError(f"features must have {size} rows, got shape {features.shape}")
        if not self.visits.is_ergodic:
            raise ValueError(
                "the limit depends on which closed set of states a run enters; "
                "mark terminal states or set a time limit"
            )
        if not self.is_average:
            return features
        law = self.visits.law
        seen = _unit_columns(features[law > 0])
        if np.abs(seen @ np.linalg.lstsq(seen, np.ones(len(seen)))[0] - 1).max() < 1e-9:
            raise ValueError("a combination of the features is constant; drop one of them")
        return features - law @ features

    def root(self, features: np.ndarray, start: Any = 0.0) -> np.ndarray:
        start = np.broadcast_to(np.asarray(start, float), features.shape[1])
        basis, chain = self.basis(features), self.chain
        orthonormal = features @ basis
        if self.replacing and self.lam > 0:
            # Such traces are not linear in the features, so they may leave the features' span.
            traces = np.column_stack([self.traces(x[:, None], x == 0) for x in features.T])
            if np.linalg.matrix_rank(traces) > basis.shape[1]:
                raise ValueError(
                    "with dependent features, replacing traces have no single fixed point"
                )
            traces = traces @ basis
        else:
            traces = self.traces(orthonormal)
        reward = self.reward - self.is_average * (self.visits.law @ self.reward)

        def drift(v: np.ndarray) -> np.ndarray:
            return traces.T @ (self.discount * (chain @ v) - v)

        update = traces.T @ reward + drift(features @ start)
        try:
            return start - basis @ np.linalg.solve(drift(orthonormal), update)
        except np.linalg.LinAlgError:
            raise ValueError("TD has no single fixed point: its mean update is singular") from None

    def basis(self, features: np.ndarray) -> np.ndarray:
        """Directions that span all in which the weights move, and whose values are orthonormal.

        In any other basis, the mean update would square the features' condition number.
        """
        law = self.visits.law
        rows, span = features[law > 0], np.eye(features.shape[1])
        if (rank := np.linalg.matrix_rank(_unit_columns(rows))) < len(span):
            span = np.linalg.svd(rows, full_matrices=False).Vh[:rank].T
        order = np.argsort(-law[law > 0])  # which keeps rare states accurate in a QR factorisation
        weighted = (np.sqrt(law[law > 0])[:, None] * (rows @ span))[order]
        return span @ np.linalg.inv(np.linalg.qr(weighted, "r"))

    def traces(self, features: np.ndarray, is_kept: Any = True) -> np.ndarray:
        """For each state, the mean of the trace there times the state's frequency.

        The trace of n-step TD is the discounted sum of the last n feature vectors. One that
        replaces keeps its past only on entering the states `is_kept`.
        """
        law = self.visits.law
        decay = self.discount * (self.lam if self.n_steps == 1 else 1)
        if decay == 0 and not self.emphatic:
            return law[:, None] * features
        is_kept = np.broadcast_to(is_kept, law.shape)
        chain = (decay * self.chain * (law > 0)[:, None] * is_kept).tocsr()
        if self.mdp.time_limit is not None:
            return self._traces_in_episodes(chain.T, features)
        total = term = self._emphasis()[:, None] * features
        if self.n_steps > 1:
            for _ in range(self.n_steps - 1):
                total = total + (term := chain.T @ term)
            return total
        leak = np.where(law > 0, 1 - decay + decay * (self.ending + self.chain @ ~is_kept), 1)
        if self.is_average and decay == 1:
            # Centred features die away by themselves, so the trace may as well stop at one state.
            goes_on = np.arange(len(law)) != np.argmax(law)
            chain, leak = (chain * goes_on[:, None]).tocsr(), np.where(goes_on, leak, 1)
        elif not law @ leak > 0:
            raise ValueError(
                "with lam=1 and discount 1 the trace grows for ever, as no episode ends"
            )
        return fundamental(chain, leak).T @ total

    def _emphasis(self) -> np.ndarray:
        """Each state's frequency times its mean emphasis."""
        law = self.visits.law
        if not self.emphatic:
            return law
        leak = np.where(law > 0, 1 - self.discount + self.discount * self.ending, 1)
        follow_on = (
            fundamental((self.discount * self.chain * (law > 0)[:, None]).tocsr(), leak).T @ law
        )
        return self.lam * law + (1 - self.lam) * follow_on

    def _traces_in_episodes(self, forward: Any, features: np.ndarray) -> np.ndarray:
        occupancies, total = self.visits.occupancies(), np.zeros_like(features)
        if self.n_steps == 1:
            trace, follow_on = np.zeros_like(features), np.zeros(len(features))
            for occupancy in occupancies:
                if self.emphatic:
                    follow_on = occupancy + self.discount * (self.chain.T @ follow_on)
                    occupancy = self.lam * occupancy + (1 - self.lam) * follow_on
                total += (trace := forward @ trace + occupancy[:, None] * features)
            return total
        # A feature vector counts at each lag that the time limit leaves room for.
        limit, so_far = self.mdp.time_limit or 0, np.zeros(len(features))
        for time, occupancy in zip_longest(range(limit), occupancies, fillvalue=0):
            so_far += occupancy
            if time >= limit - self.n_steps:
                total = forward @ total + so_far[:, None] * features
        return total


def _unit_columns(matrix: np.ndarray) -> np.ndarray:
    sizes = np.abs(matrix).max(0)
    return matrix / np.where(sizes > 0, sizes, 1)
