"""Counter-based random streams.

A draw is two uint32 words, and a function of (seed, run, stream, column, step) alone:

    column key = threefry(key=(seed, run), counter=(stream, column))
    draw       = threefry(key=column key, counter=step)

Uniforms and normals are derived from the words here, because `jax.random`'s change with the dtype.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax import _checks as checks
from sajax._counts import Count
from sajax.sampling.quantile import normal_quantile

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


class Stream(enum.IntEnum):
    """The independent uses of randomness. Renumbering them changes every result."""

    START = 0
    OUTCOME = 1
    RESTART = 2
    ACTION = 3
    NOISE = 4
    ALGORITHM = 5
    REWARD = 6
    NEXT_ACTION = 7


class Words(NamedTuple):
    """Two uint32 arrays of one shape: a draw, or a key."""

    first: Any
    second: Any


def run_key(run: int, seed: int = 0) -> jax.Array:
    """The key with which `sajax.run` repeats one run of `sweep(..., seed=seed)`."""
    words = [checks.integer("seed", seed, 0, 2**32 - 1), checks.integer("run", run, 0, 2**32 - 1)]
    return as_key(Words(*np.array(words, np.uint32)))


def as_key(words: Words) -> jax.Array:
    return jax.random.wrap_key_data(jnp.stack(words, -1), impl="threefry2x32")


def key_words(key: jax.Array) -> Words:
    try:
        data = jax.random.key_data(key)
    except TypeError:
        raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}") from None
    if data.ndim != 1:
        raise ValueError(f"key must be a single key, got {len(data)}; use jax.vmap for several")
    return Words(*(data if len(data) == 2 else jax.random.bits(key, (2,), jnp.uint32)))


@jax.jit
def threefry(key: Words, counter: Words) -> Words:
    """Threefry-2x32 with 20 rounds, the cipher of JAX's default keys.

    JAX rolls the rounds into a loop on a CPU; written out, they fuse into one vector pass.
    """
    keys = (key.first, key.second, key.first ^ key.second ^ _PARITY)
    x, y = counter.first + keys[0], counter.second + keys[1]
    for turn in range(20):
        rotation = _ROTATIONS[turn % 8]
        x = x + y
        y = x ^ (y << rotation | y >> (32 - rotation))
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x, y = x + keys[injection % 3], y + (keys[(injection + 1) % 3] + injection)
    return Words(x, y)


def column_keys(key: Words, stream: Stream, shape: tuple[int, ...] = ()) -> Words:
    """The keys of a stream that makes `shape` draws a step."""
    columns = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.uint32).reshape(shape)
    return threefry(key, Words(jnp.full_like(columns, stream.value), columns))


def draw(keys: Words, step: Count) -> Words:
    return threefry(keys, Words(step.high, step.low))


def words_from(key: jax.Array, shape: tuple[int, ...] = (), attempt: Any = 0) -> Words:
    """Draws from the key that an algorithm is given. Each `attempt` has draws of its own."""
    columns = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.uint32).reshape(shape)
    return threefry(key_words(key), Words(jnp.full_like(columns, attempt), columns))


def coin(words: Words) -> jax.Array:
    return words.second & 1 == 0


def uniform(words: Words) -> jax.Array:
    """Uniform on (0, 1], with full relative precision near 0."""
    return (words.first.astype(float) + (words.second.astype(float) + 0.5) * 2.0**-32) * 2.0**-32


def normal(words: Words) -> jax.Array:
    """Standard normal, with both tails drawn from the precise end of the uniform."""
    lower_half = normal_quantile(uniform(words) / 2)
    return jnp.where(coin(words), lower_half, -lower_half)


def student(words: Words, degrees: Any) -> jax.Array:
    """Student's t, by the polar form of Bailey (Mathematics of Computation 62, 1994)."""
    # The angle takes the low bits, which the radius does not feel.
    turn = (words.second * np.uint32(0x9E3779B1)).astype(float) * 2.0**-32
    radius = jnp.sqrt(degrees * jnp.expm1(-2 / degrees * jnp.log(uniform(words))))
    return radius * jnp.cos(2 * jnp.pi * turn)


def gamma(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """Gamma variables of shapes from 1 up, by Marsaglia and Tsang's rejection (ACM TOMS 26)."""
    mode = shapes - 1 / 3

    def attempt(carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        number, found = carry
        x = normal(words_from(key, shapes.shape, 2 * number))
        cube = jnp.maximum(1 + x * jax.lax.rsqrt(9 * mode), 0) ** 3
        bound = x**2 / 2 + mode * (1 - cube + jnp.log(cube))
        is_kept = jnp.log(uniform(words_from(key, shapes.shape, 2 * number + 1))) < bound
        return number + 1, jnp.where((found == 0) & is_kept, mode * cube, found)

    def is_unfinished(carry: tuple[Any, jax.Array]) -> jax.Array:
        return ((carry[1] == 0) & (mode > 0)).any()

    return jax.lax.while_loop(is_unfinished, attempt, (jnp.uint32(1), jnp.zeros_like(mode)))[1]
