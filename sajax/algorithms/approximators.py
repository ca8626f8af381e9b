"""Ways of representing by weights a value for each state, or a row of them over the actions."""

import abc
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._checks import Array
from sajax._indexing import read
from sajax._trees import Packed, packed
from sajax.algorithms.base import Algorithm, start_array
from sajax.algorithms.gains.optimisers import Optax
from sajax.algorithms.gains.step_sizes import StepSize
from sajax.algorithms.writes import Increment, as_dense, is_scattered
from sajax.models.mdp import MDP
from sajax.models.transition import Spaces, Transition
from sajax.schedules import Power

Features: TypeAlias = Any  # None, a matrix with a row for each state, or a function of a state


class Approximator(eqx.Module):
    """Where a method takes `*action`, that is none for a state's value and one for a pair's."""

    @abc.abstractmethod
    def initial(self, spaces: Spaces, start: Array, *, by_action: bool) -> Any:
        """The first weights."""

    @abc.abstractmethod
    def at(self, weights: jax.Array, state: Any) -> jax.Array:
        """The state's value, or its row."""

    @abc.abstractmethod
    def pulled_back(self, weights: jax.Array, state: Any, amount: jax.Array) -> Increment:
        """The gradient of `sum(amount * at(weights, state))`."""

    @abc.abstractmethod
    def values(self, weights: jax.Array) -> jax.Array:
        """`at` for all states."""

    def value(self, weights: jax.Array, state: Any, *action: Any) -> jax.Array:
        return read(self.at(weights, state), *action)

    def gradient(self, weights: jax.Array, amount: Any, state: Any, *action: Any) -> Increment:
        """`amount` times the gradient of one value."""
        shape = jax.eval_shape(self.at, weights, state).shape
        return self.pulled_back(
            weights, state, as_dense(Increment(jnp.asarray(amount), action), shape)
        )

    def dense_gradient(self, weights: jax.Array, state: Any, *action: Any) -> jax.Array:
        return as_dense(self.gradient(weights, jnp.ones(()), state, *action), weights.shape)

    def td_error(self, weights: jax.Array, t: Transition) -> jax.Array:
        """That of state values."""
        return t.reward + t.discount * self.at(weights, t.next_state) - self.at(weights, t.state)


class Table(Approximator):
    """One weight for each state or pair."""

    def initial(self, spaces: Spaces, start: Array, *, by_action: bool) -> jax.Array:
        if spaces.n_states is None:
            raise ValueError("the states are observations, so features or a network must read them")
        return start_array(start, (spaces.n_states, spaces.n_actions)[: 1 + by_action])

    def at(self, weights: jax.Array, state: Any) -> jax.Array:
        return read(weights, state)

    def value(self, weights: jax.Array, state: Any, *action: Any) -> jax.Array:
        return read(weights, state, *action)

    def pulled_back(self, weights: jax.Array, state: Any, amount: jax.Array) -> Increment:
        return Increment(amount, (state,))

    def gradient(self, weights: jax.Array, amount: Any, state: Any, *action: Any) -> Increment:
        return Increment(amount, (state, *action))

    def values(self, weights: jax.Array) -> jax.Array:
        return weights


class Linear(Approximator):
    """`features(state) @ weights`. For a row, a vector of features has weights for each action."""

    features: Features

    def initial(self, spaces: Spaces, start: Array, *, by_action: bool) -> jax.Array:
        shape = _input_shape(self.features, spaces)
        if len(shape) == 1:
            return start_array(start, (spaces.n_actions, *shape) if by_action else shape)
        if not by_action or len(shape) != 2 or shape[0] != spaces.n_actions:
            row = f", or one for each of the {spaces.n_actions} actions" if by_action else ""
            raise ValueError(f"features must give a state one vector{row}, got shape {shape}")
        return start_array(start, shape[1:])

    def at(self, weights: jax.Array, state: Any) -> jax.Array:
        x = _input(self.features, state)
        return weights @ x if weights.ndim == 2 else x @ weights

    def pulled_back(self, weights: jax.Array, state: Any, amount: jax.Array) -> Increment:
        x = _input(self.features, state)
        return Increment(amount @ x if x.ndim == 2 else jnp.asarray(amount)[..., None] * x)

    def gradient(self, weights: jax.Array, amount: Any, state: Any, *action: Any) -> Increment:
        x = _input(self.features, state)
        if weights.ndim == 2:  # dense, so that synchronous samples are averaged and not summed
            return Increment(as_dense(Increment(amount * x, action), weights.shape))
        return Increment(amount * read(x, *action))

    def values(self, weights: jax.Array) -> jax.Array:
        return jnp.matmul(self.features, weights.T)

    def td_error(self, weights: jax.Array, t: Transition) -> jax.Array:
        here, there = (_input(self.features, state) for state in (t.state, t.next_state))
        return t.reward + (t.discount * there - here) @ weights


class Network(Approximator):
    """`network(features(state))`, or without features `network(observation)`."""

    network: Packed
    features: Features
    is_scalar: bool = eqx.field(static=True)

    def initial(self, spaces: Spaces, start: Array, *, by_action: bool) -> Packed:
        if self.features is None and spaces.n_states is not None:
            raise ValueError("a network needs features for its input, such as np.eye(n_states)")
        example = jax.ShapeDtypeStruct(_input_shape(self.features, spaces), float)
        output = jax.eval_shape(self._call, self.network.vector, example)
        if output.size != (size := spaces.n_actions if by_action else 1):
            raise ValueError(f"the network must return {size} numbers, got shape {output.shape}")
        return self.network

    def at(self, weights: jax.Array, state: Any) -> jax.Array:
        output = self._call(weights, _input(self.features, state))
        return output.reshape(() if self.is_scalar else -1)

    def pulled_back(self, weights: jax.Array, state: Any, amount: jax.Array) -> Increment:
        form, x = self.network.form, _input(self.features, state)
        gradient = eqx.filter_grad(lambda network: (amount * network(x).ravel()).sum())
        # The barriers make joining the leaves a plain copy; fused, it branches on every entry.
        leaves = jax.lax.optimization_barrier(gradient(form.unflatten(weights)))
        return Increment(jax.lax.optimization_barrier(form.flatten(leaves)))

    def values(self, weights: jax.Array) -> jax.Array:
        return jax.vmap(self.at, (None, 0))(weights, jnp.arange(len(self.features)))

    def _call(self, weights: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.network.form.unflatten(weights)(x), float)


def approximator_of(features: Features, network: Packed | None, *, by_action: bool) -> Approximator:
    if network is not None:
        return Network(network, features, not by_action)
    return Table() if features is None else Linear(features)


def as_features(name: str, features: Any) -> Features:
    if features is None:
        return None
    if callable(features):
        return checks.pytree_function(name, features)
    features = checks.finite(name, features)
    if features.ndim not in (2, 3) or features.size == 0:
        raise ValueError(f"{name} must be a matrix (state, feature), got {features.shape}")
    return features


def as_network(name: str, network: Any) -> Packed | None:
    if network is None or isinstance(network, Packed):
        return network
    if jax.tree_util.all_leaves([checks.function(name, network)]):
        raise TypeError(
            f"{name} must hold its weights: an Equinox module, or "
            "jax.tree_util.Partial(function, weights)"
        )
    return packed(name, network)


def unit_step(features: Features, network: Any, degree: int = 2, **options: float) -> Power:
    """A `Power` over the longest feature vector's length to that degree, so that units cancel."""
    scale = options.pop("scale", 1.0) / (1 if network is None else 10)
    if features is not None and not callable(features):
        largest = (features**2).sum(-1).max() ** (degree / 2)
        scale = scale / checks.namespace(largest).where(largest > 0, largest, 1)
    return Power(scale, **options)


def value_step(features: Features, network: Any, **options: Any) -> StepSize:
    """The default step of values. A table's lasts, as each entry gets only a share of it.

    No plain step suits a network, whose gradient grows with its weights.
    """
    if network is not None:
        return Optax("adam", Power(0.1, 1000, 0.55))
    return (
        unit_step(features, None, **options) if options or features is not None else Power(10, 1000)
    )


def combined(first: Increment, second: Increment) -> Increment:
    """The sum of two increments, each dense or at one place. No place is written twice."""
    assert not is_scattered(first)
    if not first.at:
        return Increment(first.value + second.value)
    at = tuple(jnp.stack(pair) for pair in zip(first.at, second.at, strict=True))
    is_same = jnp.array([index[0] == index[1] for index in at]).all()
    values = jnp.stack([first.value + jnp.where(is_same, second.value, 0), second.value])
    return Increment(values, at, jnp.stack([True, ~is_same]))


class Approximating(Algorithm):
    """An algorithm whose main parameter is a table, linear in `features`, or a `network`."""

    features: Features
    network: Packed | None
    start: Array

    @property
    @abc.abstractmethod
    def by_action(self) -> bool:
        """Whether a state has a row over the actions, and not one value."""

    def represent(self, features: Any = None, network: Any = None, start: Any = 0.0) -> None:
        """Set the fields. A network starts from the weights that it holds."""
        self.features = as_features("features", features)
        self.network = as_network("network", network)
        self.start = checks.finite("start", start)

    @property
    def approximator(self) -> Approximator:
        return approximator_of(self.features, self.network, by_action=self.by_action)

    @property
    def is_table(self) -> bool:
        return self.features is None and self.network is None

    def first_weights(self, spaces: Spaces) -> Any:
        return self.approximator.initial(spaces, self.start, by_action=self.by_action)

    def first_trace(self, spaces: Spaces) -> jax.Array:
        weights = self.first_weights(spaces)
        return jnp.zeros_like(weights.vector if isinstance(weights, Packed) else weights)

    def values(self, estimate: jax.Array) -> jax.Array:
        return self.approximator.values(estimate)

    def check(self, problem: Any, sampling: str) -> None:
        if isinstance(problem, MDP) and callable(self.features):
            raise ValueError("on an MDP, features must be a matrix with a row for each state")

    def sampled_entries(self, mdp: MDP, pairs: np.ndarray) -> Any:
        if self.is_table or self.meaning(mdp) == "policy":
            return super().sampled_entries(mdp, pairs)
        if self.network is not None:
            return True
        is_used = np.asarray(self.features) != 0
        if is_used.ndim == 3:
            return is_used[pairs].any(0)
        return pairs.T @ is_used if self.by_action else is_used[pairs.any(-1)].any(0)


def _input(features: Features, state: Any) -> jax.Array:
    if features is None:
        return state
    if not callable(features):
        return read(features, state)
    # The barrier keeps XLA from calling the function again for each action.
    return jax.lax.optimization_barrier(jnp.asarray(features(state), float))


def _input_shape(features: Features, spaces: Spaces) -> tuple[int, ...]:
    if features is not None and not callable(features):
        if spaces.n_states is None:
            raise ValueError("the states are observations, so features must be a function of one")
        if len(features) != spaces.n_states:
            raise ValueError(f"features has {len(features)} rows for {spaces.n_states} states")
        return features.shape[1:]
    return jax.eval_shape(lambda: _input(features, spaces.some_state())).shape
