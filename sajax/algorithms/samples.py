"""Samples that a caller hands to `update`, checked and put in the engine's form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._trees import Form, flat
from sajax.algorithms.state import Sizes
from sajax.models.root import Oracle
from sajax.models.transition import Synchronous, Transition


def checked_transitions(sample: Any, sizes: Sizes) -> Any:
    """The transitions as arrays. JAX by itself would clamp an index that is out of range."""
    is_batch = isinstance(sample, Synchronous)
    t = sample.transitions if is_batch else sample
    if not isinstance(t, Transition):
        raise TypeError(f"expected a Transition, got {t!r:.60}")
    if sizes.is_masked and t.next_allowed is None:
        raise ValueError("some actions are not allowed, so the transition needs next_allowed")
    limits = {"action": sizes.n_actions}
    if sizes.n_states is not None:
        limits = {"state": sizes.n_states, **limits, "next_state": sizes.n_states}
    if t.next_action is not None:
        limits["next_action"] = sizes.n_actions
    if np.ndim(getattr(t, first := next(iter(limits)))) != is_batch:
        raise ValueError(
            f"the transition's {first} has shape {np.shape(getattr(t, first))}; update takes one "
            "transition, or a vector of them wrapped in Synchronous"
        )
    in_range = True
    for name, size in limits.items():
        index = checks.namespace(getattr(t, name)).asarray(getattr(t, name))
        if index.dtype.kind not in "iu":
            raise TypeError(f"{name} must be an integer, got {index.dtype}")
        fits = (index >= 0) & (index < size)
        if not checks.is_traced(index):
            checks.refuse_any(~fits, index, f"{name} must be from 0 to {size - 1}")
        in_range &= fits
    t = Transition(*(None if field is None else jnp.asarray(field) for field in t))
    t = t._replace(
        reward=jnp.where(in_range, t.reward, jnp.nan).astype(float),
        discount=t.discount.astype(float),
        ended=t.ended.astype(bool),
    )
    if not is_batch:
        return t
    return Synchronous(
        jax.tree.map(lambda x: x if x.ndim else jnp.full(len(t.state), x), t), sample.numbers
    )


def oracle_of(function: Any, form: Form | None, *, is_loss: bool) -> Oracle:
    """A caller's noisy field or loss. The loss is called once a point, so it need not be JAX."""

    def at(x: jax.Array) -> Any:
        return function(x if form is None else form.unflatten(x))

    def field(x: jax.Array) -> jax.Array:
        if is_loss:
            return -jax.grad(at)(x)
        return flat(jnp.asarray(at(x))) if form is None else form.flatten(at(x))

    return Oracle(field, lambda points: jnp.stack([jnp.asarray(at(x), float) for x in points]))
