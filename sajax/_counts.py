"""Counters that cannot wrap."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np


class Count(NamedTuple):
    """A 64-bit count in two uint32 words, since a 32-bit `jit` silently cuts int64 leaves."""

    low: Any
    high: Any

    @classmethod
    def of(cls, n: int) -> Self:
        return cls(np.uint32(n % 2**32), np.uint32(n >> 32))

    def plus(self, increment: Any) -> "Count":
        low = self.low + jnp.asarray(increment).astype(jnp.uint32)
        return Count(low, self.high + (low < self.low).astype(jnp.uint32))

    def previous(self) -> "Count":
        return Count(self.low - np.uint32(1), self.high - (self.low == 0).astype(jnp.uint32))

    def as_float(self) -> jax.Array:
        return jnp.asarray(self.high).astype(float) * 2.0**32 + jnp.asarray(self.low).astype(float)

    def __int__(self) -> int:
        return int(self.high) << 32 | int(self.low)
