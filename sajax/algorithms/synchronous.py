"""One set of writes from those of many transitions that update from the same iterate."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sajax._indexing import read
from sajax.algorithms.writes import Assign, Increment, Write, masked, per_place
from sajax.models.transition import Synchronous, Transition


def merged(
    writes_of: Callable[[Transition, Any], dict[str, Write]], sample: Synchronous, key: Any
) -> dict[str, Write]:
    own_place: set[str] = set()

    def one(t: Transition, key: Any) -> dict[str, Write]:
        writes = writes_of(t, key)
        for name, (_, at, _) in writes.items():
            is_listed = sample.numbers is not None and len(at) == sample.numbers.ndim
            if is_listed and all(map(operator.is_, at, t)):
                own_place.add(name)
        return writes

    keys = None if key is None else jax.random.split(key, len(sample.transitions.state))
    return {
        name: _gathered(write, sample.numbers) if name in own_place else _joined(name, write)
        for name, write in jax.vmap(one)(sample.transitions, keys).items()
    }


def _gathered(stacked: Write, numbers: jax.Array) -> Write:
    """The same as a dense write with a mask."""

    def in_place(x: jax.Array) -> jax.Array:
        is_whole = len(x) == numbers.size
        return (
            x.reshape(numbers.shape + x.shape[1:]) if is_whole else read(x, jnp.maximum(numbers, 0))
        )

    write = jax.tree.map(in_place, stacked._replace(at=()))
    where = numbers >= 0 if write.where is None else write.where & (numbers >= 0)
    return write._replace(where=jnp.broadcast_to(per_place(where, write.value), write.value.shape))


def _joined(name: str, stacked: Write) -> Write:
    if stacked.at:  # each transition may have several places
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[stacked.at[0].ndim :]), stacked)
    if isinstance(stacked, Assign):
        raise ValueError(f"synchronous samples cannot all assign the whole of {name!r}")
    return Increment(masked(stacked).mean(0))
