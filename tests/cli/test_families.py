"""Every algorithm and part can be named in a study file."""

import equinox as eqx
import numpy as np
import pytest

import sajax as sj
from sajax.cli.catalogue import TYPES
from sajax.cli.main import main
from sajax.cli.study_file import read_study_file

NEEDED = {
    "TwoTimeScale": "fast = [1]",
    "Averaged": 'algorithm = { type = "TD" }',
    "TailAveraged": 'algorithm = { type = "TD" }',
    "Projected": 'algorithm = { type = "TD" }\nregion = { type = "Box", low = -inf, high = 1 }',
    "Rule": 'direction = "own.py:direction"\nstart = [0]',
}
OWN = """
import equinox, jax
from sajax.problems.environments import MountainCar
direction, ENV = lambda x, t: x, MountainCar()
MLP = equinox.nn.MLP(2, 3, 4, 1, key=jax.random.key(0))
def loss(x): return (x["a"] - 1) ** 2 + (x["b"] ** 2).sum()
"""


def written(folder, text):
    (folder / "own.py").write_text(OWN)
    (folder / "study.toml").write_text("seeds = 2\nsteps = 50\n" + text)
    return folder / "study.toml"


def test_every_algorithm_is_a_type(tmp_path):
    kinds = {n: x for n, x in TYPES.items() if isinstance(x, type) and issubclass(x, sj.Algorithm)}
    tables = [f'[algorithms.{name}]\ntype = "{name}"\n{NEEDED.get(name, "")}' for name in kinds]
    arguments, _ = read_study_file(
        written(tmp_path, "\n".join(['problem = { type = "boyan" }', *tables]))
    )
    assert {name: type(x) for name, x in arguments["algorithms"].items()} == kinds


def test_parts_are_types_too(tmp_path):
    text = """problem = { type = "baird" }
    [algorithms.a]
    type = "TD"
    behaviour = "uniform"
    step_size = { type = "Zap", schedule = { type = "Power", power = 1 } }
    [algorithms.b]
    type = "SARSA"
    behaviour = { type = "Softmax", temperature = { type = "Power" } }
    """
    found = read_study_file(written(tmp_path, text))[0]["algorithms"]
    assert eqx.tree_equal(found["a"], sj.TD(sj.Zap(sj.Power(power=1)), behaviour="uniform"))
    assert eqx.tree_equal(found["b"], sj.SARSA(behaviour=sj.Softmax(sj.Power())))


STUDIES = {
    "squared_error": """
    problem = { type = "RootProblem.minimise", loss = "own.py:loss", start = { a = 0, b = [1, 2] } }
    algorithms.type = "SGD"
    algorithms.step_size = { type = "Optax", optimiser = "adam", learning_rate = 0.1 }
    grid = { "step_size.learning_rate" = [0.1, 0.2] }
    """,
    "episode_return": """
    problem = { type = "Environment", env = "own.py:ENV", discount = 0.9, time_limit = 10 }
    algorithms = { type = "QLearning", network = "own.py:MLP" }
    """,
    "td_error": """sampling = "iid"
    problem = { type = "Recording", log = "log.csv", discount = 0.9 }
    algorithms = { type = "TD" }
    """,
}


@pytest.mark.parametrize("metric", STUDIES)
def test_a_loss_an_environment_and_a_log_run_from_a_file(metric, tmp_path):
    (tmp_path / "log.csv").write_text("state,action,reward,next_state\na,go,1,b\nb,go,0,a\n")
    assert main(["run", str(written(tmp_path, STUDIES[metric])), "-o", str(tmp_path / "out")]) == 0
    assert np.isfinite(sj.load(tmp_path / "out" / "study.nc").data[metric][..., -1]).all()
    assert (tmp_path / "out" / f"{metric}.png").exists()
