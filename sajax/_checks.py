"""Argument checks that name the cause, and let tracers through."""

import difflib
import math
import numbers
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias, cast

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

# Models and algorithms hold float64 NumPy arrays, which become tracers under a transformation.
Array: TypeAlias = jax.Array | np.ndarray
Scalar: TypeAlias = float | jax.Array
# The names of an array's axes, for messages, and perhaps the labels along each.
Axes: TypeAlias = Sequence[str] | Mapping[str, Sequence[Any] | None]

SAMPLINGS = ("markov", "iid", "synchronous")

_ROUNDING = 1e-5  # float32 probabilities are off by less than this
TYPING_ERROR = 0.0101  # 0.33, 0.33, 0.33 is off by less than this


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> ModuleType:
    """NumPy, which keeps float64 whatever JAX's setting, unless a value is traced."""
    return jnp if is_traced(*values) else np


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def is_sparse(value: Any) -> bool:
    """Whether this is a scipy.sparse matrix or a list with one, without importing SciPy."""
    is_listed = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
    return any(hasattr(item, "tocoo") for item in (value if is_listed else [value]))


def suggestion(name: object, valid: Iterable[str]) -> str:
    """The tail of an error message: the nearest valid name, or all of them."""
    by_lowercase = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    if nearest:
        return f"did you mean {by_lowercase[nearest[0]]!r}?"
    return "expected one of " + ", ".join(map(repr, by_lowercase.values()))


def choice(name: str, value: Any, valid: Sequence[str]) -> Any:
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"unknown {name} {value!r}; {suggestion(value, valid)}")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be true or false, got {value!r:.60}")
    return bool(value)


def is_average(criterion: Any) -> bool:
    return choice("criterion", criterion, ("discounted", "average")) == "average"


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, open_low: bool = False
) -> Scalar:
    """A finite float between low and high."""
    if is_traced(value):
        return value
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, got {value!r:.60}{_unquoted(value)}")
    value = float(value)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    if value < low or (open_low and value == low):
        raise ValueError(f"{name} must be {'above' if open_low else 'at least'} {low}, got {value}")
    if value > high:
        raise ValueError(f"{name} must be at most {high}, got {value}")
    return value


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """A whole number between low and high, which may be written as 1e6."""
    if is_traced(value):
        raise TypeError(f"{name} must be static, but it is traced")
    if isinstance(value, Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {value!r:.60}{_unquoted(value)}")
    number(name, float(value), low, high)
    return int(cast(int, value))


def count(name: str, value: Any) -> Scalar:
    """A whole number from 1 up, as a float that a grid can vary without a new compilation."""
    return value if is_traced(value) else float(integer(name, value, 1, 2**24))


def _unquoted(value: Any) -> str:
    is_quoted_number = isinstance(value, str) and re.fullmatch(r"[-+]?[\d_.]+(e[-+]?\d+)?", value)
    return f"; did you mean {value}, without quotes?" if is_quoted_number else ""


def floats(name: str, value: Any) -> Array:
    """A float64 NumPy copy of an array of numbers."""
    if is_traced(value):
        return jnp.asarray(value, float)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {value!r:.60}")
    return array.astype(np.float64, order="C")


def finite(name: str, value: Any) -> Array:
    array = floats(name, value)
    if not is_traced(array):
        refuse_any(~np.isfinite(array), array, f"{name} must be finite")
    return array


def mask(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = namespace(value).asarray(value)
    if array.dtype != bool or array.shape != shape:
        raise ValueError(
            f"{name} must be a boolean mask of shape {shape}, "
            f"got {array.dtype} values of shape {array.shape}"
        )
    return array.copy()


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {value!r:.60}")
    return value


def pytree_function(name: str, value: Any) -> Callable[..., Any]:
    """A function as a pytree, so that it can be a field that is not static."""
    is_leaf = jax.tree_util.all_leaves([function(name, value)])
    return jax.tree_util.Partial(value) if is_leaf else value


def locate(index: Sequence[Any], axes: Axes = ()) -> str:
    """Words for an index, as in " at state 3, action 1"."""
    if not len(index):
        return ""
    if not axes:
        return f" at index {[int(i) for i in index]}"
    labelled = axes if isinstance(axes, Mapping) else dict.fromkeys(axes)
    places = zip(labelled.items(), map(int, index), strict=False)
    return " at " + ", ".join(f"{axis} {names[i] if names else i!r}" for (axis, names), i in places)


def refuse_any(bad: Any, values: Any, rule: str, axes: Axes = ()) -> None:
    """Raise on the first bad entry, naming its place and value."""
    if np.any(bad):
        index = np.unravel_index(np.argmax(bad), np.shape(bad))
        raise ValueError(f"{rule}, got {np.asarray(values)[index]:.10g}{locate(index, axes)}")


def laws(name: str, value: Any, axes: Axes, *, used: Any = True) -> Array:
    """Probability laws along the last axis, renormalised. Only the `used` rows must sum to 1."""
    array = floats(name, value)
    if is_traced(array, used):
        return array
    refuse_any(~(array >= 0) | np.isinf(array), array, f"{name} must hold probabilities", axes)
    divisor = divisors(name, array.sum(-1), axes, used=used)
    return array if (divisor == 1).all() else array / divisor[..., None]


def divisors(name: str, total: Any, axes: Axes, *, used: Any = True) -> np.ndarray:
    """What rows with these sums must be divided by to be laws. Sums far from 1 are refused."""
    error = np.where(used, np.abs(total - 1), 0)
    refuse_any(error > TYPING_ERROR, total, f"{name} must sum to 1", axes)
    if error.max(initial=0) > _ROUNDING:
        worst = np.unravel_index(np.argmax(error), error.shape)
        warnings.warn(
            f"{name} was renormalised; the worst sum was {total[worst]:.6g}{locate(worst, axes)}",
            stacklevel=2,
        )
    # Rows that are right to rounding stay as they are, so that checking twice changes nothing.
    return np.where(error > 1e-14, total, 1)


def as_numpy(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array
