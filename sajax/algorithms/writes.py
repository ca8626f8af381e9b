"""The changes that an algorithm proposes to its state, and how they are applied."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sajax._indexing import read, store

_FEW_PLACES = 2  # up to which a write is stored place by place, since a scatter is slow


class Increment(NamedTuple):
    """Add `value` to an array, or to `array[at]`. A parameter's gain scales it first.

    Attributes:
        at: an integer index for each of the leading axes. Indices are never negative. They may be
            vectors of one length, to write at several places.
        where: a boolean, or one for each place; without `at`, one for each entry. Where it is
            false nothing is written, and no local clock moves.
    """

    value: Any
    at: Any = ()
    where: Any = None


class Assign(NamedTuple):
    """Replace an array, or `array[at]`, by `value`. The fields are those of `Increment`."""

    value: Any
    at: Any = ()
    where: Any = None


Write: TypeAlias = Increment | Assign


def normalised(name: str, write: Any, array: jax.Array) -> Write:
    """The write with a tuple of int32 indices, and a value of the shape and type written."""
    if not isinstance(write, Write):
        raise TypeError(f"the write to {name!r} must be an Increment or Assign, got {write!r:.60}")
    at = write.at if isinstance(write.at, tuple) else (write.at,)
    for index in at:
        if (
            index is None
            or isinstance(index, slice | list)
            or jnp.result_type(index).kind not in "iu"
        ):
            raise TypeError(f"at= takes integer indices of the leading axes, got {index!r:.60}")
        if isinstance(index, int) and index < 0:
            raise ValueError(f"at= takes no negative index, got {index}")
    if len(at) > array.ndim:
        raise ValueError(f"at= has {len(at)} indices, but {name!r} has shape {array.shape}")
    # Indices that are in form already stay the same objects, by which places are told apart.
    at = tuple(x if getattr(x, "dtype", None) == jnp.int32 else jnp.int32(x) for x in at)
    at = tuple(jnp.broadcast_arrays(*at)) if len({x.shape for x in at}) > 1 else at
    places = at[0].shape if at else ()
    value, shape = jnp.asarray(write.value), places + array.shape[len(at) :]
    # A lone number spread over a row is nearly always a forgotten index.
    if value.shape != shape and not (value.ndim == 0 and isinstance(write, Assign)):
        raise ValueError(
            f"the write to {name!r} has shape {value.shape}, but with {len(at)} indices in at= "
            f"the place written has shape {shape}"
        )
    where = write.where
    if where is not None:
        where = jnp.broadcast_to(
            jnp.asarray(where, bool), places if at or not jnp.ndim(where) else shape
        )
    return type(write)(jnp.broadcast_to(value, shape).astype(array.dtype), at, where)


def is_scattered(write: Write) -> bool:
    """Whether the write goes to several places."""
    return bool(write.at) and write.at[0].ndim > 0


def per_place(values: jax.Array, like: jax.Array) -> jax.Array:
    """One number for each place, shaped to broadcast over what is written there."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def masked(write: Write) -> jax.Array:
    """The value, with 0 where it is not written."""
    value, _, where = write
    return value if where is None else jnp.where(per_place(where, value), value, 0)


def scaled(increment: Increment, factor: Any) -> Increment:
    return increment._replace(value=factor * increment.value)


def only_if(condition: jax.Array, write: Write) -> Write:
    if write.where is not None:
        return write._replace(where=write.where & condition)
    return write._replace(where=jnp.broadcast_to(condition, write.at[0].shape if write.at else ()))


def as_dense(increment: Increment, shape: tuple[int, ...]) -> jax.Array:
    """All that an increment adds to an array of that shape."""
    if is_scattered(increment):
        return apply(jnp.zeros(shape), increment)
    value = masked(increment)
    for axis, index in enumerate(increment.at):
        value = jnp.where(lax.broadcasted_iota(jnp.int32, shape, axis) == index, value, 0)
    return value


def written_value(old: jax.Array, write: Write) -> jax.Array:
    """What the entries `old`, at the write's place, become."""
    new = old + write.value if isinstance(write, Increment) else write.value
    return new if write.where is None else jnp.where(per_place(write.where, new), new, old)


class Pending(eqx.Module):
    """Writes to single places that are worked out and not yet stored, in order.

    A loop that reads a table and then writes it makes XLA copy the whole table. One that stores the
    previous turn's writes and then reads does not.
    """

    places: list[tuple[tuple[jax.Array, ...], dict[str, jax.Array]]]  # the new values, by array

    @classmethod
    def of(
        cls, arrays: dict[str, jax.Array], writes: Mapping[str, Write]
    ) -> tuple[dict[str, jax.Array], "Pending"]:
        """The arrays after the other writes, and what is left to store."""
        arrays, places = dict(arrays), {}
        for name, write in writes.items():
            if not write.at:
                arrays[name] = written_value(arrays[name], write)
            elif write.at[0].size > _FEW_PLACES:
                arrays[name] = _scattered(arrays[name], write)
            else:
                for number, (at, value) in enumerate(_one_by_one(arrays[name], write)):
                    places.setdefault((number, *map(id, write.at)), (at, {}))[1][name] = value
        return arrays, cls([places[key] for key in sorted(places, key=lambda key: key[0])])

    def idle(self, arrays: dict[str, jax.Array]) -> "Pending":
        """Writes of the same form that change nothing."""
        corners = [((jnp.int32(0),) * len(at), values) for at, values in self.places]
        return Pending([(at, {name: read(arrays[name], *at) for name in x}) for at, x in corners])

    def stored_in(self, arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
        arrays = dict(arrays)
        for at, values in self.places:
            arrays |= {name: store(arrays[name], at, value) for name, value in values.items()}
        return arrays


def apply(array: jax.Array, write: Write) -> jax.Array:
    arrays, pending = Pending.of({"": array}, {"": write})
    return pending.stored_in(arrays)[""]


def _one_by_one(array: jax.Array, write: Write) -> list[tuple[tuple[jax.Array, ...], jax.Array]]:
    """Each place and its new value. A place that comes again builds on its earlier value."""
    done = []
    for index in np.ndindex(write.at[0].shape):
        single = jax.tree.map(operator.itemgetter(index), write) if index else write
        old = read(array, *single.at)
        for at, value in done:
            old = jnp.where(reduce(operator.and_, map(operator.eq, at, single.at)), value, old)
        done.append((single.at, written_value(old, single)))
    return done


def _scattered(array: jax.Array, write: Write) -> jax.Array:
    if array.size == 1 and isinstance(write, Increment):  # a counter
        return array + masked(write).sum(dtype=array.dtype)
    first = write.at[0]
    if write.where is not None:  # masked places move out of range, where they are dropped
        first = jnp.where(write.where, first, len(array))
    places = jnp.asarray(array).at[first, *write.at[1:]]
    scatter = places.add if isinstance(write, Increment) else places.set
    return scatter(write.value, mode="drop", wrap_negative_indices=False)
