"""One run as a pure function, for use inside other JAX code."""

from typing import Any, NamedTuple

import jax
from jax import lax

from sajax import _checks as checks
from sajax.algorithms.base import Algorithm, Problem, State
from sajax.engine.lanes import unrolling
from sajax.engine.loop import Loop, Progress, advance
from sajax.engine.pairing import paired
from sajax.sampling.streams import key_words


class Run(NamedTuple):
    """The result of `run`.

    Attributes:
        final: the last estimate.
        estimates: the estimate after each `every` steps, if that was given.
        state, position: the algorithm's and the sampler's state, from which a run can resume.
    """

    final: Any
    estimates: Any
    state: State
    position: Any


def run(
    algorithm: Algorithm,
    problem: Problem,
    key: jax.Array,
    steps: int,
    *,
    sampling: str = "markov",
    every: int | None = None,
    resume: Run | None = None,
) -> Run:
    """Run an algorithm as a `lax.scan`, in the caller's precision and under any transformation.

    Args:
        key: `run_key(i, seed)` gives the draws of run i of `sweep(..., seed=seed)`.
        steps: a static count.
        every: also return the estimate at each multiple of this count, which must divide `steps`.
        resume: an earlier result to go on from. With the same key, the two parts equal one run.

    >>> import sajax as sj
    >>> problem = sj.RootProblem(lambda x: 1 - x, start=0.0)
    >>> sj.run(sj.RobbinsMonro(0.5), problem, jax.random.key(0), 3, every=1).estimates.tolist()
    [0.5, 0.75, 0.875]
    """
    steps = checks.integer("steps", steps, 0, 2**31 - 1)
    every = checked_every(every, steps)
    (sampler, spaces), words = paired(algorithm, problem, sampling), key_words(key)
    sampler.check_length(steps)
    if resume is None:
        progress = Progress(algorithm.init(spaces), sampler.begin(words))
    else:
        progress = Progress(resume.state, resume.position)
    return scanned(Loop.of(algorithm, sampler, words), progress, steps, every)


def checked_every(every: int | None, steps: int) -> int | None:
    if every is not None and steps % (every := checks.integer("every", every, 1)):
        raise ValueError(f"every={every} does not divide steps={steps}")
    return every


def scanned(loop: Loop, progress: Progress, steps: int, every: int | None) -> Run:
    algorithm = loop.algorithm

    def stretch(progress: Progress, _: None) -> tuple[Progress, Any]:
        progress = advance(loop, progress, every or steps, unrolling)
        return progress, algorithm.estimate(progress.state)

    with jax.default_matmul_precision("highest"):
        if every is None:
            progress, final = stretch(progress, None)
            return Run(final, None, *progress)
        progress, estimates = lax.scan(stretch, progress, length=steps // every)
        return Run(algorithm.estimate(progress.state), estimates, *progress)
