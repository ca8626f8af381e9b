"""Pairings and arguments that make no sense are refused with the reason."""

import dataclasses

import numpy as np
import optax
import pytest
from cases import AWKWARD, BANDIT, CAR, ENDLESS, FEATURES, LINEAR, LOSS, TARGET, mlp
from loops import stacked_path

import sajax as sj

CUT = dataclasses.replace(ENDLESS, time_limit=5)
SPLIT = sj.MDP.from_arrays(np.eye(2), [0, 1], discount=0.9)
LEAKY = sj.MDP.from_arrays([[0, 1], [0, 1]], [0, 1], discount=0.9)
ONE_ARM = [0, 0, 1, 0, 0]


def log():
    return sj.Recording(stacked_path(), discount=0.8)


@pytest.mark.parametrize(
    ("algorithm", "problem", "sampling", "message"),
    [
        (sj.MonteCarlo(), ENDLESS, "markov", "from state 0 the problem never ends"),
        (sj.MonteCarloControl(), CUT, "markov", "never ends other than by its time limit"),
        (sj.REINFORCE(), ENDLESS, "markov", "never ends"),
        (sj.MonteCarlo(policy=[0] * 48), sj.problems.cliff_walking(), "markov", "never ends"),
        (sj.MonteCarlo(), AWKWARD, "iid", "remembers earlier transitions"),
        (sj.TD(policy=TARGET, behaviour=ONE_ARM), AWKWARD, "iid", "must cover.*state 0, action 2"),
        (sj.ExpectedSARSA(behaviour=ONE_ARM, policy="uniform"), AWKWARD, "markov", "must cover"),
        (sj.EmpiricalPolicyIteration(behaviour=ONE_ARM), AWKWARD, "markov", "must cover"),
        (sj.EmphaticTD(), AWKWARD, "iid", "as a trace"),
        (sj.QLearning(lam=0.5), AWKWARD, "synchronous", "as a trace"),
        (sj.SARSA(behaviour=None), AWKWARD, "iid", "the action that comes next"),
        (sj.AverageRewardTD(), AWKWARD, "markov", "a path that never ends"),
        (sj.KondaTsitsiklis(), CUT, "markov", "a path that never ends"),
        (sj.RelativeQLearning(), SPLIT, "markov", "which closed set"),
        (sj.RelativeQLearning(), LEAKY, "markov", "reference=0 is not visited for ever"),
        (sj.KondaTsitsiklis(lam=1), LEAKY, "markov", "reset_state=0 is not visited for ever"),
        (sj.SpeedyQLearning(), SPLIT, "markov", "use sampling='synchronous'"),
        (sj.RMax(), sj.problems.example_4_2(), "markov", "needs largest_value="),
        (sj.ZapQLearning(), sj.problems.garnet(2000, 3, 2), "markov", "at most 4,096 parameters"),
        (sj.UCB1(), ENDLESS, "markov", "needs a bandit"),
        (sj.UCB1(), dataclasses.replace(BANDIT, discount=0.5), "markov", "of discount 0"),
        (
            sj.ThompsonSampling(),
            sj.problems.bounded_bandit([2], [[1]]),
            "markov",
            "from 0 to 1, got 2",
        ),
        (sj.SPSA(), LINEAR, "markov", "needs a loss"),
        (sj.SGD(), ENDLESS, "markov", "needs a loss"),
        (
            sj.SPSA(),
            dataclasses.replace(LOSS, noise=sj.Gaussian([1, 2, 3])),
            "markov",
            "one number",
        ),
        (sj.TwoTimeScale([2]), LINEAR, "markov", "coordinates 0 to 1"),
        (sj.RobbinsMonro(coordinates=sj.CyclicCoordinates(3)), LINEAR, "markov", "at most 2"),
        (sj.Projected(sj.RobbinsMonro(), sj.Box([0, 0, 0])), LINEAR, "markov", r"shape \(2,\)"),
        (sj.TD(network=mlp(3, 2), features=FEATURES), AWKWARD, "markov", "must return 1 numbers"),
        (sj.TD(network=mlp(3, 1)), AWKWARD, "markov", "needs features for its input"),
        (sj.TD(features=np.sin), AWKWARD, "markov", "must be a matrix"),
        (sj.QLearning(), CAR, "markov", "features or a network must read them"),
        (sj.TD(features=FEATURES), CAR, "markov", "must be a function"),
        (sj.TD(features=lambda x: x), CAR, "iid", "can only step through"),
        (sj.ExactPolicyGradient(), CAR, "markov", "needs an MDP"),
        (sj.TD(policy=TARGET), log, "markov", "takes no policy unless"),
        (sj.TD(), log, "markov", "200 transitions.*too few for 1,000 steps"),
        (sj.REINFORCE(), log, "markov", "must draw its own actions"),
        (sj.UCB1(), log, "markov", "must choose its own arms"),
        (sj.SpeedyQLearning(), log, "markov", "use sampling='iid'"),
        (sj.AverageRewardTD(features=np.sin), CAR, "markov", "a path that never ends"),
        (sj.TD(), log, "synchronous", "cannot be sampled synchronously"),
    ],
)
def test_a_pairing_is_refused_before_anything_compiles(
    algorithm, problem, sampling, message, compilations
):
    problem = log() if problem is log else problem
    compilations.clear()
    with pytest.raises((TypeError, ValueError), match=message):
        sj.sweep(algorithm, problem, seeds=1, steps=1000, sampling=sampling)
    assert compilations == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sj.TD(lam=0.5, features=FEATURES, trace="replacing"), "0 or 1, got 0.5"),
        (lambda: sj.TD(sj.Zap(), 0.5, trace="true_online"), "needs a schedule"),
        (lambda: sj.SARSA(trace="dutch"), "unknown trace"),
        (lambda: sj.TD(network=np.sin), "must hold its weights"),
        (lambda: sj.TD(policy=sj.EpsilonGreedy()), "must be a fixed policy"),
        (lambda: sj.AverageRewardTD(lam=1), "below 1"),
        (lambda: sj.MonteCarlo(0.1, weighted=True), "takes no step_size"),
        (lambda: sj.REINFORCE(critic_features=FEATURES), "only with baseline"),
        (lambda: sj.ActorCritic(criterion="avg"), "unknown criterion"),
        (lambda: sj.Projected(sj.Averaged(sj.TD()), sj.Ball(1)), "before averaging"),
        (lambda: sj.Projected(sj.TD(), sj.Ball(1), "weight"), "did you mean 'weights'"),
        (lambda: sj.TailAveraged(sj.Averaged(sj.TD())), "averaged already"),
        (lambda: sj.Projected(sj.LSTD(), sj.Ball(1)), "no iterate to project"),
        (lambda: sj.GTD2(sj.Zap()), "use ZapTD"),
        (lambda: sj.Optax("adam"), "needs a learning_rate"),
        (lambda: sj.RootProblem(np.sin, {"a": 0}, root={"b": 0}), "same structure"),
        (lambda: sj.Box(1, 0), "low must be at most high"),
        (lambda: sj.RobbinsMonro(optax.adam(1), sj.CyclicCoordinates()), "need a schedule"),
        (lambda: sj.RandomCoordinates([1, 0]), "a chance above 0"),
        (lambda: sj.MarkovCoordinates([[0, 1], [0, 1]]), "stops moving coordinate 0"),
        (lambda: sj.Optax("adamm"), "did you mean 'adam"),
        (lambda: sj.StudentT(1), "degrees must be above 1"),
        (lambda: sj.Softmax(0), "temperature must be above 0"),
        (lambda: sj.problems.bernoulli_bandit([0.5, 2]), "got 2 at arm 1"),
    ],
)
def test_an_argument_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def valley(x):
    return (x.sum() - 2) ** 2


CYCLE = sj.MDP.from_arrays(
    np.roll(np.eye(3), 1, 1), [1, 1, 1], discount=0.9, start=[1, 0, 0], time_limit=2
)


@pytest.mark.parametrize(
    ("algorithm", "problem", "message"),
    [
        (sj.TDC(), CYCLE, "states beyond the time limit"),
        (sj.QLearning(behaviour=sj.EpsilonGreedy(0)), ENDLESS, "never explores"),
        (sj.TwoTimeScale([1]), sj.RootProblem.minimise(valley, [0, 0]), "depends on its gain"),
    ],
)
def test_no_limit_is_named_where_runs_would_miss_it(algorithm, problem, message):
    with pytest.raises(ValueError, match=message):
        sj.limit(algorithm, problem)
