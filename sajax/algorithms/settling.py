"""The loop that repeats an algorithm's rare work for as long as it is due."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax

from sajax.algorithms.gains.base import Arrays
from sajax.algorithms.state import State
from sajax.algorithms.writes import Pending, Write, only_if


class Chore(NamedTuple):
    is_due: Callable[[State], Any]  # None for never
    writes: Callable[[State], Mapping[str, Write]]
    most: int | None  # repeats, if that is known


def settled(state: State, chore: Chore) -> State:
    """Under `vmap` all runs loop while any is due, with masked writes, so no table is selected."""
    if (is_due := chore.is_due(state)) is None:
        return state

    def work(is_due: jax.Array, arrays: Arrays) -> tuple[Arrays, Pending]:
        # Tied to the carry, no part of the work can be hoisted out, to be done on every step.
        is_due, now = lax.optimization_barrier((is_due, state.replace(**arrays)))
        writes = {name: only_if(is_due, write) for name, write in chore.writes(now).items()}
        return Pending.of({name: now[name] for name in writes}, writes)

    def body(carry: _Carry) -> _Carry:
        arrays, pending = work(carry.is_due, carry.pending.stored_in(carry.arrays))
        return _Carry(chore.is_due(state.replace(**pending.stored_in(arrays))), arrays, pending)

    written, pending = jax.eval_shape(work, is_due, {})
    arrays = {name: state[name] for name in written}
    last = _repeated(body, _Carry(is_due, arrays, pending.idle(arrays)), chore.most)
    return state.replace(**last.pending.stored_in(last.arrays))


class _Carry(NamedTuple):
    is_due: jax.Array
    arrays: Arrays
    pending: Pending


def _goes_on(carry: _Carry) -> jax.Array:
    return unvmap_any(carry.is_due)


def _repeated(body: Callable[[_Carry], _Carry], carry: _Carry, most: int | None) -> _Carry:
    """A while loop. `grad` cannot reverse one, so it sees `most` conditional steps instead."""
    if most is None:
        return lax.while_loop(_goes_on, body, carry)
    traced, structure = jax.make_jaxpr(body)(carry), jax.tree.structure(carry)

    def step(captured: Any, carry: Any) -> Any:
        return structure.unflatten(
            jax.core.eval_jaxpr(traced.jaxpr, captured, *jax.tree.leaves(carry))
        )

    def bounded(captured: Any, carry: Any) -> Any:
        def step_if_due(_: Any, carry: Any) -> Any:
            return lax.cond(_goes_on(carry), partial(step, captured), lambda carry: carry, carry)

        return lax.fori_loop(0, most, step_if_due, carry)

    @jax.custom_jvp
    def loop(captured: Any, carry: Any) -> Any:
        return lax.while_loop(_goes_on, partial(step, captured), carry)

    loop.defjvp(partial(jax.jvp, bounded))
    # The copies cost nothing. A custom derivative cannot take a NumPy array that `vmap` holds.
    return loop(*jax.tree.map(jnp.copy, (traced.consts, carry)))
