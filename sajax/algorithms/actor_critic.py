"""Actor-critics: a policy that climbs along what a TD critic has learnt."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from sajax import _checks as checks
from sajax._checks import Scalar
from sajax._indexing import read
from sajax._trees import array_of
from sajax.algorithms.approximators import combined
from sajax.algorithms.base import State, Writes, table_shape
from sajax.algorithms.control import next_action_of
from sajax.algorithms.endless import require_recurrent
from sajax.algorithms.gains.base import Gain
from sajax.algorithms.gains.step_sizes import gain_of
from sajax.algorithms.policy_search import Criticised, Sampled
from sajax.algorithms.traces import as_lam, decayed, extended, has_trace
from sajax.algorithms.writes import Assign, Increment, scaled
from sajax.models.mdp import MDP
from sajax.models.transition import Transition


class ActorCritic(Criticised):
    """The advantage actor-critic, with traces if `lam` is above 0. The estimate is the policy.

        delta = r + discount * v(s') - v(s)
        critic += beta * delta * (trace of the gradient of v(s))
        actor += alpha * delta * (trace of the gradient of log policy(a | s))

    Both steps use the old values and the global clock; alpha / beta should tend to 0. States are
    weighted by how often they are visited, with no factor discount^t. Under average reward the
    discount is 1, and a tracked gain comes off r. There is no single limit, so a sweep records the
    policy's suboptimality. Where states are observations, the estimate is the actor's weights.

    Args:
        step_size: alpha; by default `Relative(Power(30, 10_000, 0.6))`, in the features' units.
        critic_step_size: beta; by default `Power(10, 1000, 0.55)`, likewise.
        criterion: "discounted" or "average".
        features, network: for the logits of a softmax, as for Q in `QLearning`; by default a table.
        critic_features, critic_network: for v, as in `TD`. By default v is linear in the actor's
            features where those are one vector a state, and otherwise a table.
        start: the actor's first table or weights.

    Sutton and Barto, "Reinforcement Learning: An Introduction", sections 13.5 and 13.6.

    >>> import sajax as sj
    >>> algorithm = sj.ActorCritic(step_size=1.0, critic_step_size=0.5)
    >>> state = algorithm.init(sj.Spaces(n_states=1, n_actions=2))
    >>> state = algorithm.update(state, sj.Transition(0, 1, 2.0, 0.9, 0))
    >>> state["actor"].tolist(), state["critic"].tolist()
    ([[-1.0, 1.0]], [1.0])
    """

    lam: Scalar

    def __init__(
        self,
        step_size: Any = None,
        critic_step_size: Any = None,
        *,
        lam: Scalar = 0.0,
        criterion: str = "discounted",
        features: Any = None,
        network: Any = None,
        critic_features: Any = None,
        critic_network: Any = None,
        start: Any = 0.0,
    ) -> None:
        self.represent(features, network, start)
        self.criticise(critic_step_size, critic_features, critic_network)
        self.climb(step_size, criterion, scale=30)
        self.lam = as_lam(lam)
        if criterion == "average" and not checks.is_traced(lam) and lam == 1:
            raise ValueError(
                "under average reward lam must be below 1, or the traces grow for ever"
            )

    @property
    def needs_path(self) -> bool:
        return has_trace(self.lam)

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces)
        traced = ("actor", "critic") if has_trace(self.lam) else ()
        return arrays | {f"{name}_trace": jnp.zeros_like(array_of(arrays[name])) for name in traced}

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        (t, writes), error = self.relative(state, sample), self.td_error(state, sample)
        gradients = {
            "actor": self.score(state, t.state, t.action),
            "critic": self.critic.gradient(state["critic"], jnp.ones(()), t.state),
        }
        for name, gradient in gradients.items():
            if has_trace(self.lam):
                gradient = Increment(extended(state[f"{name}_trace"], gradient))
                writes[f"{name}_trace"] = decayed(gradient.value, t, self.lam)
            writes[name] = scaled(gradient, error)
        return writes


class NaturalActorCritic(Criticised):
    """Climbs along w, the fit of the score psi to the advantage, which is the natural gradient.

        critic += beta * delta * gradient of v(s)
        w += beta * (delta - psi @ w) * psi
        actor += alpha * w

    With Robbins-Monro steps, alpha / beta -> 0 and bounded weights, the gradient falls to about the
    critic's error. A row of a table takes all the actor's steps since its last visit at once, when
    it is visited again. The estimate is the policy, and `state["natural"]` is w.

    The arguments are those of `ActorCritic`.

    Bhatnagar, Sutton, Ghavamzadeh and Lee, Automatica 45, 2009, Algorithm 3.

    >>> import sajax as sj
    >>> algorithm, t = sj.NaturalActorCritic(1.0, 0.5), sj.Transition(0, 1, 2.0, 0.0, 0)
    >>> state = algorithm.update(algorithm.update(algorithm.init(sj.Spaces(1, 2)), t), t)
    >>> state["actor"].tolist()
    [[-0.5, 0.5]]
    """

    def __init__(
        self,
        step_size: Any = None,
        critic_step_size: Any = None,
        *,
        criterion: str = "discounted",
        features: Any = None,
        network: Any = None,
        critic_features: Any = None,
        critic_network: Any = None,
        start: Any = 0.0,
    ) -> None:
        self.represent(features, network, start)
        self.criticise(critic_step_size, critic_features, critic_network)
        self.climb(step_size, criterion, scale=100 if self.is_table else 1, power=0.7)

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces) | {"natural": self.first_trace(spaces)}
        return arrays | (
            {"last_visit": jnp.zeros(spaces.n_states, jnp.uint32)} if self.is_table else {}
        )

    def gains(self) -> dict[str, Gain]:
        return super().gains() | {"natural": gain_of(self.critic_step_size)}

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        (t, writes), error = self.relative(state, sample), self.td_error(state, sample)
        score = self.score(state, t.state, t.action)
        natural = read(state["natural"], *score.at)
        writes["critic"] = self.critic.gradient(state["critic"], error, t.state)
        writes["natural"] = scaled(score, error - (score.value * natural).sum())
        if not self.is_table:
            return writes | {"actor": Increment(natural)}
        elapsed = (state.step.low - read(state["last_visit"], t.state)).astype(float)
        return writes | {
            "actor": Increment(elapsed * natural, score.at),
            "last_visit": Assign(state.step.low, score.at),
        }


class KondaTsitsiklis(Criticised):
    """The actor-critic whose critic Q = phi @ w has the score psi among its features phi.

        delta = r - gain + Q(s', a') - Q(s, a)
        gain += beta * (r - gain)
        w += beta * delta * z
        actor += alpha * bound / (bound + |w|) * Q(s', a') * psi(s', a')
        z = phi(s', a') + lam * z

    With `lam=1`, z restarts on entering `reset_state`, which every policy must return to. With
    Robbins-Monro steps, alpha / beta -> 0 and bounded weights, the gradient of the gain then tends
    to 0. With lam < 1 it only comes near 0, unless phi also spans the bias. The discounted form has
    no gain, and discounts Q(s', a') and z. The estimate is the policy, and w is `state["fit"]` for
    the score and `state["critic"]` for the state's features.

    Args:
        state_features: whether phi has the `critic_features` besides the score.
        bound: the size of w beyond which the actor slows. The others are those of `ActorCritic`.

    Konda and Tsitsiklis, "On actor-critic algorithms", SIAM Journal on Control and Optimization 42,
    2003.

    >>> import sajax as sj
    >>> algorithm = sj.KondaTsitsiklis(1.0, 0.5)
    >>> t = sj.Transition(0, 1, 2.0, 1.0, 0, next_action=0)
    >>> state = algorithm.update(algorithm.init(sj.Spaces(1, 2)), t)
    >>> state["fit"].tolist(), state["gain"].item()
    ([[-0.5, 0.5]], 1.0)
    """

    lam: Scalar
    bound: Scalar
    reset_state: int = eqx.field(static=True)
    state_features: bool = eqx.field(static=True)

    def __init__(
        self,
        step_size: Any = None,
        critic_step_size: Any = None,
        *,
        lam: Scalar = 0.5,
        reset_state: int = 0,
        state_features: bool = True,
        bound: Scalar = 100.0,
        criterion: str = "average",
        features: Any = None,
        network: Any = None,
        critic_features: Any = None,
        start: Any = 0.0,
    ) -> None:
        self.represent(features, network, start)
        self.criticise(critic_step_size, critic_features, None, scale=2)
        self.climb(step_size, criterion, scale=20)
        self.lam = checks.number("lam", lam, 0, 1)
        self.bound = checks.number("bound", bound, 0, open_low=True)
        self.reset_state = checks.integer("reset_state", reset_state, 0)
        self.state_features = checks.flag("state_features", state_features)

    @property
    def needs_path(self) -> bool:
        return True

    @property
    def _parts(self) -> tuple[str, ...]:
        return ("fit", "critic") if self.state_features else ("fit",)

    def initial(self, spaces: Any) -> dict[str, Any]:
        arrays = super().initial(spaces) if self.state_features else Sampled.initial(self, spaces)
        arrays |= {"fit": self.first_trace(spaces), "is_fresh": True}
        return arrays | {f"{name}_trace": jnp.zeros_like(arrays[name]) for name in self._parts}

    def gains(self) -> dict[str, Gain]:
        return Sampled.gains(self) | dict.fromkeys(self._parts, gain_of(self.critic_step_size))

    def _critique(self, state: State, *pair: Any) -> tuple[jax.Array, dict[str, Increment]]:
        """Q of a pair, and the parts of its phi."""
        phi = {"fit": self.score(state, *pair)}
        if self.state_features:
            phi["critic"] = self.critic.gradient(state["critic"], jnp.ones(()), pair[0])
        terms = [(x.value * read(state[name], *x.at)).sum() for name, x in phi.items()]
        return jnp.stack(terms).sum(), phi

    def td_error(self, state: State, sample: Transition) -> jax.Array:
        t, _ = self.relative(state, sample)
        following, _ = self._critique(state, t.next_state, next_action_of(self, t))
        return t.reward + t.discount * following - self._critique(state, t.state, t.action)[0]

    def propose(self, state: State, sample: Transition, key: Any) -> Writes:
        (t, writes), error = self.relative(state, sample), self.td_error(state, sample)
        (q, phi), (next_q, next_phi) = (
            self._critique(state, t.state, t.action),
            self._critique(state, t.next_state, t.next_action),
        )
        decay = t.discount * self.lam
        if self.is_average and jnp.ndim(t.state) == 0:
            decay = jnp.where((self.lam == 1) & (t.next_state == self.reset_state), 0, decay)
        # An episode's first pair is no step's next one, and the pair after its end is never taken.
        is_first, goes_on = state["is_fresh"].astype(float), 1 - t.ended.astype(float)
        for name in self._parts:
            trace = extended(state[f"{name}_trace"], scaled(phi[name], is_first))
            writes[name] = Increment(error * trace)
            following = extended(goes_on * decay * trace, scaled(next_phi[name], goes_on))
            writes[f"{name}_trace"] = Assign(following)
        size = jnp.sqrt(sum((state[name] ** 2).sum() for name in self._parts) + 1e-30)
        ascent = combined(
            scaled(next_phi["fit"], goes_on * next_q), scaled(phi["fit"], is_first * q)
        )
        writes["actor"] = scaled(ascent, self.bound / (self.bound + size))
        return writes | {"is_fresh": Assign(t.ended)}

    def check(self, problem: Any, sampling: str) -> None:
        super().check(problem, sampling)
        if self.is_average and self.lam == 1:
            last = table_shape(self, problem.spaces)[0] - 1
            checks.integer("reset_state", self.reset_state, 0, last)
            if isinstance(problem, MDP):
                require_recurrent(problem, None, sampling, "reset_state", self.reset_state)
