"""The names that commands and study files know, and `sajax list`."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import sajax as sj
from sajax import _checks as checks
from sajax import problems

Makers: TypeAlias = dict[str, Callable[..., Any]]


def _by_name(*makers: Callable[..., Any]) -> Makers:
    return {maker.__qualname__: maker for maker in makers}


_NAMED = {name: getattr(problems, name) for name in problems.__all__ if name != "features"}
PROBLEMS: Makers = {name: maker for name, maker in _NAMED.items() if "features" not in name}
GROUPS: dict[str, Makers] = {
    "problems": PROBLEMS,
    "models": _by_name(
        sj.MDP,
        sj.MDP.from_arrays,
        sj.MDP.from_outcomes,
        sj.MDP.from_gymnasium,
        sj.MDP.load,
        sj.MDP.estimate,
        sj.RootProblem,
        sj.RootProblem.fixed_point,
        sj.RootProblem.minimise,
        sj.Environment,
        sj.Recording,
    ),
    "features": {f"features.{n}": getattr(problems.features, n) for n in problems.features.__all__}
    | {name: maker for name, maker in _NAMED.items() if name not in PROBLEMS},
    "stochastic approximation": _by_name(
        sj.RobbinsMonro, sj.SGD, sj.KieferWolfowitz, sj.SPSA, sj.TwoTimeScale
    ),
    "Monte Carlo": _by_name(sj.MonteCarlo, sj.MonteCarloControl, sj.GradientMonteCarlo),
    "prediction": _by_name(
        sj.TD, sj.NStepTD, sj.AverageRewardTD, sj.GTD2, sj.TDC, sj.EmphaticTD, sj.LSTD, sj.ZapTD
    ),
    "control": _by_name(
        *(sj.QLearning, sj.SARSA, sj.ExpectedSARSA, sj.DoubleQLearning, sj.SpeedyQLearning),
        *(sj.RelativeQLearning, sj.ZapQLearning),
    ),
    "policy search": _by_name(
        sj.ExactPolicyGradient,
        sj.REINFORCE,
        sj.ActorCritic,
        sj.NaturalActorCritic,
        sj.KondaTsitsiklis,
    ),
    "model-based learning": _by_name(
        sj.PlugIn, sj.EmpiricalValueIteration, sj.EmpiricalPolicyIteration, sj.RMax
    ),
    "bandits": _by_name(sj.UCB1, sj.EpsilonNGreedy, sj.ThompsonSampling),
    "wrappers and own rules": _by_name(sj.Averaged, sj.TailAveraged, sj.Projected, sj.Rule),
    "schedules": _by_name(sj.Power, sj.Constant, sj.RescaledLinear, sj.Piecewise),
    "gains": _by_name(sj.Zap, sj.Optax, sj.Normalised, sj.Relative),
    "noise": _by_name(sj.Gaussian, sj.Uniform, sj.StudentT, sj.Multiplicative, sj.Markov),
    "exploration, coordinates and regions": _by_name(
        *(sj.EpsilonGreedy, sj.Softmax, sj.CyclicCoordinates, sj.RandomCoordinates),
        *(sj.MarkovCoordinates, sj.Box, sj.Ball),
    ),
}
TYPES: Makers = {name: maker for group in GROUPS.values() for name, maker in group.items()}


def list_names(name: str | None) -> None:
    """Print a line on each name, or all about one."""
    if name is not None:
        maker = TYPES[checks.choice("name", name, list(TYPES))]
        parameters = inspect.signature(maker).parameters.values()
        arguments = ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)
        print(f"{name}({arguments})\n\n{inspect.getdoc(maker)}")
        return
    width = max(map(len, TYPES))
    for title, group in GROUPS.items():
        print(title[0].upper() + title[1:])
        for name, maker in group.items():
            summary = " ".join(str(inspect.getdoc(maker)).split("\n\n")[0].split())
            print(f"  {name:{width}}  {summary.split('. ')[0].rstrip('.')}")
    print("\n`sajax list NAME` shows the arguments of one.")
