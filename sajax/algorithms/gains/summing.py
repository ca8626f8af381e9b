"""Gains that keep sums beside a parameter: its average, and what rounding has lost."""

import jax
import jax.numpy as jnp

from sajax._checks import Scalar
from sajax._indexing import read
from sajax.algorithms.gains.base import Adapter, Arrays, Parameter, Proposal
from sajax.algorithms.writes import Assign, Increment, Write


class Compensation(Adapter):
    """Kahan's summation: the part of a step that rounding loses is added to the next one."""

    def init(self, parameter: Parameter) -> Arrays:
        return self.gain.init(parameter) | {"lost": jnp.zeros_like(parameter.value)}

    def propose(self, parameter: Parameter, direction: Increment) -> Proposal:
        (value, at, where), writes = self.gain.propose(parameter, direction)
        wanted = value + read(parameter.memory["lost"], *at)
        taken = _after_rounding(parameter, at, wanted)
        return Increment(taken, at, where), writes | {"lost": Assign(wanted - taken, at, where)}


class Averaging(Adapter):
    """Keeps what the running average of a parameter needs, touching only the entries written.

    The mean of m iterates is the last one minus `sum(k * increment_k) / m`, where k counts the
    averaged iterates that came before the increment.
    """

    burn_in: Scalar

    def init(self, parameter: Parameter) -> Arrays:
        return self.gain.init(parameter) | {"moment": jnp.zeros_like(parameter.value)}

    def propose(self, parameter: Parameter, direction: Increment) -> Proposal:
        increment, writes = self.gain.propose(parameter, direction)
        value, at, where = increment
        weighted = self._averaged(parameter) * _after_rounding(parameter, at, value)
        return increment, writes | {"moment": Increment(weighted, at, where)}

    def average(self, parameter: Parameter) -> jax.Array:
        count = jnp.maximum(self._averaged(parameter), 1)
        return parameter.value - parameter.memory["moment"] / count

    def _averaged(self, parameter: Parameter) -> jax.Array:
        return jnp.maximum(parameter.step.as_float() - self.burn_in, 0)


class TailAveraging(Averaging):
    """Keeps the whole average as it stood at the last two powers of 2, to leave out the older."""

    def init(self, parameter: Parameter) -> Arrays:
        marks = dict.fromkeys(("older", "newer"), parameter.value)
        return super().init(parameter) | marks | {"next_mark": jnp.ones(())}

    def must_settle(self, parameter: Parameter) -> jax.Array:
        is_due = self.gain.must_settle(parameter)
        return self._is_at_mark(parameter) | (False if is_due is None else is_due)

    def settle(self, parameter: Parameter) -> dict[str, Write]:
        memory, is_due = parameter.memory, self.gain.must_settle(parameter)
        marks = {
            "older": memory["newer"],
            "newer": super().average(parameter),
            "next_mark": 2 * memory["next_mark"],
        }
        return {name: Assign(x, (), self._is_at_mark(parameter)) for name, x in marks.items()} | {
            name: write._replace(where=is_due)
            for name, write in self.gain.settle(parameter).items()
        }

    def average(self, parameter: Parameter) -> jax.Array:
        whole, dropped = super().average(parameter), jnp.floor(parameter.memory["next_mark"] / 4)
        kept = jnp.maximum(parameter.step.as_float() - dropped, 1)
        return whole + dropped / kept * (whole - parameter.memory["older"])

    def _is_at_mark(self, parameter: Parameter) -> jax.Array:
        return parameter.step.as_float() >= parameter.memory["next_mark"]


def _after_rounding(parameter: Parameter, at: tuple[jax.Array, ...], value: jax.Array) -> jax.Array:
    """The change that adding `value` really makes."""
    old = read(parameter.value, *at)
    return (old + value) - old
