"""A `vmap` for the inside of a CPU loop: lanes stay on the last axis, and nothing else moves.

`jax.vmap` moves its axis to the front whenever it indexes or loops, which transposes whole tables.
Here a row of a table stays a contiguous block of lanes, and whatever does not depend on a lane
(often the sample path, the visit counts and the trace) is computed and stored once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from sajax.engine.unroll import unrolled, widely_spread


class Lanes(NamedTuple):
    """Marks an array that has one value for each lane, on an extra last axis."""

    array: Any


class _Mode(NamedTuple):
    unrolls: bool
    keeps_derivatives: bool  # whether a function with a custom derivative is left whole
    has_own_paths: bool = False  # whether each lane is in a state of its own


def is_lanes(node: Any) -> bool:
    return isinstance(node, Lanes)


def lanewise(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` in every lane. The results that vary by lane come back as `Lanes`."""
    varying = filter(is_lanes, jax.tree.leaves(arguments, is_leaf=is_lanes))
    has_own_paths = any(leaf.array.dtype == jnp.int32 for leaf in varying)
    return _interpret(function, arguments, _Mode(True, False, has_own_paths))


def unrolling(function: Callable[..., Any], *arguments: Any) -> Any:
    """The same with no lanes, for code that the caller may go on to differentiate."""
    return _interpret(function, arguments, _Mode(unrolls=True, keeps_derivatives=True))


def _interpret(function: Callable[..., Any], arguments: Sequence[Any], mode: _Mode) -> Any:
    leaves, structure = jax.tree.flatten(arguments, is_leaf=is_lanes)
    one_lane = [
        jax.ShapeDtypeStruct(leaf.array.shape[:-1], leaf.array.dtype) if is_lanes(leaf) else leaf
        for leaf in leaves
    ]
    traced, result = jax.make_jaxpr(
        lambda *leaves: function(*structure.unflatten(leaves)), return_shape=True
    )(*one_lane)
    return jax.tree.structure(result).unflatten(_evaluate(traced, leaves, mode))


def spread(value: Any, width: int) -> jax.Array:
    """The array with a lane axis, whether or not it varies by lane."""
    if is_lanes(value):
        return value.array
    return lax.broadcast_in_dim(value, (*jnp.shape(value), width), range(jnp.ndim(value)))


def spread_like(tree: Any, model: Any) -> Any:
    """Give lanes to the leaves of `tree` that have them in `model`."""

    def match(leaf: Any, other: Any) -> Any:
        return Lanes(spread(leaf, other.array.shape[-1])) if is_lanes(other) else leaf

    return jax.tree.map(match, tree, model, is_leaf=is_lanes)


def _evaluate(closed: Any, arguments: Sequence[Any], mode: _Mode) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def lookup(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    widened = widely_spread(jaxpr) if mode.has_own_paths else set()
    for equation in jaxpr.eqns:
        inputs = [lookup(atom) for atom in equation.invars]
        values.update(
            zip(equation.outvars, _evaluate_equation(equation, inputs, mode), strict=True)
        )
        for variable in widened.intersection(equation.outvars):
            values[variable] = lax.optimization_barrier(values[variable])
    return [lookup(atom) for atom in jaxpr.outvars]


def _evaluate_equation(equation: core.JaxprEqn, inputs: list[Any], mode: _Mode) -> Sequence[Any]:
    primitive, parameters = equation.primitive, equation.params
    if primitive is core.primitives.jit_p:
        return _evaluate(parameters["jaxpr"], inputs, mode)
    if primitive is core.primitives.custom_jvp_call_p and not mode.keeps_derivatives:
        return _evaluate(parameters["call_jaxpr"], inputs, mode)
    if primitive is core.primitives.while_p:
        return _while(equation, inputs, mode)
    if primitive is lax.optimization_barrier_p:
        return lax.optimization_barrier(inputs)
    if primitive.name == "unvmap_any" and is_lanes(inputs[0]):
        return [primitive.bind(inputs[0].array)]
    if mode.unrolls and (rewrite := unrolled(equation)) is not None:
        return [_interpret(rewrite, inputs, mode._replace(unrolls=False))]

    def bind(*inputs: Any) -> Sequence[Any]:
        results = primitive.bind(*inputs, **primitive.get_bind_params(parameters))
        return results if primitive.multiple_results else [results]

    widths = [value.array.shape[-1] for value in inputs if is_lanes(value)]
    if not widths:
        return bind(*inputs)
    rule = _RULES.get(primitive.name)
    if rule is not None and (results := rule(equation, widths[0], *inputs)) is not None:
        return [Lanes(result) for result in results]
    axes = [-1 if is_lanes(value) else None for value in inputs]
    arrays = [value.array if is_lanes(value) else value for value in inputs]
    return [Lanes(result) for result in jax.vmap(bind, axes, -1)(*arrays)]


# Each rule returns its equation's results with lanes last, or None to leave it to `jax.vmap`.


def _elementwise(equation: Any, width: int, *inputs: Any) -> list[jax.Array]:
    shape = (*equation.outvars[0].aval.shape, width)
    arrays = (jnp.broadcast_to(spread(value, width), shape) for value in inputs)
    return [equation.primitive.bind(*arrays, **equation.params)]


def _broadcast(equation: Any, width: int, value: Lanes) -> list[jax.Array]:
    shape, axes = equation.params["shape"], equation.params["broadcast_dimensions"]
    return [lax.broadcast_in_dim(value.array, (*shape, width), (*axes, len(shape)))]


def _slice(equation: Any, width: int, table: Any, *corner: Any) -> list[jax.Array] | None:
    if any(map(is_lanes, corner)):
        return None
    corner, sizes = (*corner, jnp.zeros_like(corner[0])), (*equation.params["slice_sizes"], width)
    return [lax.dynamic_slice(table.array, corner, sizes, allow_negative_indices=False)]


def _gather(equation: Any, width: int, table: Any, indices: Any) -> list[jax.Array] | None:
    if is_lanes(indices):
        return None
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    numbers = numbers._replace(offset_dims=(*numbers.offset_dims, equation.outvars[0].aval.ndim))
    changes = {"dimension_numbers": numbers, "slice_sizes": (*sizes, width)}
    return [equation.primitive.bind(table.array, indices, **equation.params | changes)]


def _update_slice(equation: Any, width: int, table: Any, block: Any, *corner: Any) -> list[Any]:
    table, block = spread(table, width), spread(block, width)
    update = partial(lax.dynamic_update_slice, allow_negative_indices=False)
    if not any(map(is_lanes, corner)):
        return [update(table, block, (*corner, jnp.zeros_like(corner[0])))]
    # One update a lane, since a scatter cannot be part of a native kernel.
    corners = [spread(index, width) for index in corner]
    for lane in range(width):
        place = [index[lane] for index in corners]
        table = update(table, block[..., lane : lane + 1], (*place, jnp.full_like(place[0], lane)))
    return [table]


def _while(equation: Any, inputs: list[Any], mode: _Mode) -> Sequence[Any]:
    """Only what varies by lane gets lanes. If the condition does, finished lanes hold still."""
    parameters = equation.params
    first = parameters["cond_nconsts"]
    second = first + parameters["body_nconsts"]

    def is_going(carry: list[Any]) -> Any:
        return _evaluate(parameters["cond_jaxpr"], [*inputs[:first], *carry], mode)[0]

    def moved(loop: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        going, old = loop
        new = _evaluate(parameters["body_jaxpr"], [*inputs[first:second], *old], mode)
        if is_lanes(going):
            new = [lanewise(lax.select, going, x, y) for x, y in zip(new, old, strict=True)]
        return is_going(new), new

    loop = (is_going(inputs[second:]), inputs[second:])
    while any(map(is_lanes, inputs)):
        widened = spread_like(loop, jax.eval_shape(moved, loop))
        if jax.tree.structure(widened) == jax.tree.structure(loop):
            break
        loop = widened
    return lax.while_loop(
        lambda loop: jax.tree.leaves(loop[0])[0].any(), lambda x: spread_like(moved(x), x), loop
    )[1]


_ELEMENTWISE = "add sub mul div rem max min pow and or xor eq ne lt le gt ge select_n"
_RULES: dict[str, Callable[..., list[jax.Array] | None]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    "broadcast_in_dim": _broadcast,
    "dynamic_slice": _slice,
    "dynamic_update_slice": _update_slice,
    "gather": _gather,
}
