"""The generator inside the real Xopt and Optimas, and the histories that they then write."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from gest_api.vocs import VOCS

from loopctl import Generator, read_table
from loopctl.replay.replay import replay_log

xopt = pytest.importorskip("xopt")


def bowl(point):
    if point["x"] > 0.95:
        raise RuntimeError("The stage hit its limit.")
    return {"f": (point["x"] - 0.3) ** 2 + point["offset"]}


@pytest.fixture
def host():
    vocs = VOCS(variables={"x": [0, 1]}, objectives={"f": "MINIMIZE"}, constants={"offset": 2.0})
    return lambda **options: xopt.Xopt(
        generator=Generator(vocs, seed=1), evaluator=xopt.Evaluator(function=bowl), **options
    )


def test_xopt_finds_the_optimum_with_the_generator(host):
    run = host(strict=False)
    run.evaluate_data(pd.DataFrame({"x": [0.99]}))
    for _ in range(10):
        run.step()
    assert len(run.data) == 11 and run.data.xopt_error.iloc[0]
    assert run.generator.best() == pytest.approx({"x": 0.3, "offset": 2}, abs=0.05)


def test_data_given_to_xopt_reach_the_generator(host):
    x = np.linspace(0, 0.9, 12)
    run = host(data=pd.DataFrame({"x": x, "offset": 2.0, "f": (x - 0.3) ** 2 + 2}))
    assert run.generator.best()["x"] == pytest.approx(0.3, abs=0.05)


def test_a_dump_of_todays_xopt_is_read(host, tmp_path):
    from xopt.generators.random import RandomGenerator

    run = host()
    run = xopt.Xopt(generator=RandomGenerator(vocs=run.vocs), evaluator=run.evaluator, strict=False)
    run.evaluate_data(pd.DataFrame({"x": np.linspace(0, 1, 12)}))
    run.dump(str(tmp_path / "dump.yaml"))
    table = read_table(tmp_path / "dump.yaml")
    np.testing.assert_allclose(table[["x", "f"]], run.data[["x", "f"]].astype(float), atol=1e-9)
    assert table.status.tolist() == ["ok"] * 11 + ["failed"]
    assert replay_log(tmp_path / "dump.yaml", seeds=0).best["x"] == pytest.approx(3 / 11)


EXPLORATION = """
import json
from gest_api.vocs import VOCS
from optimas.evaluators import FunctionEvaluator
from optimas.explorations import Exploration
from optimas.generators import ExternalGenerator
import loopctl

def simulate(point, result):
    result["f"] = -((point["x"] - 0.3) ** 2)

if __name__ == "__main__":
    vocs = VOCS(variables={"x": [0, 1]}, objectives={"f": "MAXIMIZE"})
    generator = loopctl.Generator(vocs, seed=1)
    exploration = Exploration(
        generator=ExternalGenerator(ext_gen=generator, vocs=vocs),
        evaluator=FunctionEvaluator(function=simulate),
        max_evals=12,
        sim_workers=2,
        exploration_dir_path="exploration",
    )
    exploration.run()
    print(json.dumps(generator.best()))
"""


def test_optimas_finds_the_optimum_and_its_history_is_read(tmp_path):
    pytest.importorskip("optimas")
    (tmp_path / "explore.py").write_text(EXPLORATION)
    done = subprocess.run([sys.executable, "explore.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout.splitlines()[-1])["x"] == pytest.approx(0.3, abs=0.05)
    table = read_table(next((tmp_path / "exploration").glob("*history*.npy")))
    assert (table.attrs["knobs"], table.attrs["goals"]) == (["x"], {"f": "maximize"})
    assert table.status.tolist() == ["ok"] * 12
    np.testing.assert_allclose(table.f, -((table.x - 0.3) ** 2))
