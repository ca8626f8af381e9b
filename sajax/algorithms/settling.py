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

    def body(carry: tuple[Any, Arrays]) -> tuple[Any, Arrays]:
        is_due, arrays = carry
        now = state.replace(**arrays)
        writes = {name: only_if(is_due, write) for name, write in chore.writes(now).items()}
        arrays, pending = Pending.of(arrays, writes)
        # Every read comes before the first store, or XLA would copy the tables.
        arrays = lax.optimization_barrier(pending).stored_in(arrays)
        return chore.is_due(state.replace(**arrays)), arrays

    written = {name: state[name] for name in jax.eval_shape(chore.writes, state)}
    _, arrays = _repeated(body, (is_due, written), chore.most)
    return state.replace(**arrays)


def _goes_on(carry: tuple[Any, Arrays]) -> jax.Array:
    return unvmap_any(carry[0])


def _repeated(body: Callable[[Any], Any], carry: Any, most: int | None) -> Any:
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
