"""The catalogue of named problems, and features for them."""

from sajax.problems import features
from sajax.problems.bandits import bernoulli_bandit, bounded_bandit
from sajax.problems.control import (
    access_control,
    cliff_walking,
    gridworld,
    maximisation_bias,
    river_swim,
    wainwright,
    zap_graph,
)
from sajax.problems.environments import mountain_car, mountain_car_features
from sajax.problems.exercises import example_3_2, example_3_3, example_4_2, problem_2_2
from sajax.problems.games import blackjack, simple_blackjack, snakes_and_ladders
from sajax.problems.garnets import garnet
from sajax.problems.linear import linear_sa
from sajax.problems.prediction import baird, baird_features, boyan, boyan_features, random_walk

__all__ = [
    "access_control",
    "baird",
    "baird_features",
    "bernoulli_bandit",
    "blackjack",
    "bounded_bandit",
    "boyan",
    "boyan_features",
    "cliff_walking",
    "example_3_2",
    "example_3_3",
    "example_4_2",
    "features",
    "garnet",
    "gridworld",
    "linear_sa",
    "maximisation_bias",
    "mountain_car",
    "mountain_car_features",
    "problem_2_2",
    "random_walk",
    "river_swim",
    "simple_blackjack",
    "snakes_and_ladders",
    "wainwright",
    "zap_graph",
]
