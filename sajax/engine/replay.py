"""Running an algorithm on transitions that were observed, rather than drawn from a model."""

from functools import partial
from typing import Any

import jax
import numpy as np

from sajax._checks import Scalar
from sajax.algorithms.base import Algorithm
from sajax.engine.loop import Loop, Progress
from sajax.engine.pairing import paired
from sajax.engine.run import Run, checked_every, scanned
from sajax.engine.user_code import check_rows
from sajax.models.recording import Recording
from sajax.sampling.sources import Rows
from sajax.sampling.streams import key_words


def replay(
    algorithm: Algorithm,
    log: Any,
    *,
    discount: Scalar,
    allowed: Any = None,
    states: Any = None,
    actions: Any = None,
    every: int | None = None,
    key: jax.Array | None = None,
) -> Run:
    """Update on each logged transition in turn, in float64, with NumPy results.

    An algorithm that reads `next_action` skips transitions after which the log does not show it.

    Args:
        log, allowed, states, actions: as for `Recording`.
        every: also return the estimate at each multiple of this count, which must divide the steps.
        key: for an algorithm that is random.

    >>> import sajax as sj
    >>> log = sj.Log(["a", "b"], "go", [0.0, 4.0], ["b", "a"])
    >>> sj.replay(sj.TD(step_size=0.5), log, discount=0.9).final.tolist()
    [0.0, 2.0]
    """
    recording = Recording(log, discount=discount, allowed=allowed, states=states, actions=actions)
    with jax.enable_x64(True):
        sampler, spaces = paired(algorithm, recording, "markov")
        assert isinstance(sampler, Rows)
        if algorithm.needs_key and key is None:
            raise TypeError(f"this {type(algorithm).__name__} is random, so replay needs key=")
        check_rows(algorithm, sampler, spaces)
        steps, state = len(sampler.transitions.state), algorithm.init(spaces)
        loop = Loop.of(algorithm, sampler, key_words(jax.random.key(0) if key is None else key))
        # A fresh function, since a user's rule may read a global that has changed.
        run = jax.jit(partial(scanned, steps=steps, every=checked_every(every, steps)))
        return jax.tree.map(np.asarray, run(loop, Progress(state, np.int32(0))))
