"""The generator inside the real Xopt, Optimas and libEnsemble, and their histories."""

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


def test_xopt_can_add_an_earlier_runs_data_and_remove_some(host):
    earlier, run = host(), host()
    for _ in range(3):
        earlier.step()
    run.step()
    run.add_data(earlier.data.iloc[1:])
    run.remove_data([1])
    assert run.generator.data.x.tolist() == run.data.x.tolist()
    assert run.generator.optimiser.diagnostics().results == 2


def test_asynchronous_xopt_runs_the_generator(host):
    usual = host()
    run = xopt.AsynchronousXopt(generator=usual.generator, evaluator=usual.evaluator)
    for _ in range(3):
        run.step()
    assert run.generator.data.x.tolist() == run.data.x.tolist() and len(run.data) == 3


def test_xopts_dump_of_the_generator_names_its_knobs_and_goal(tmp_path):
    variables = {"x": [0, 1], "foil": {1, 2, 5}, "heat": "contextual"}
    generator = Generator(VOCS(variables=variables, objectives={"f": "MINIMIZE"}))
    evaluator = xopt.Evaluator(function=lambda point: {"a": 1.0, "heat": 3.0, "f": point["x"]})
    xopt.Xopt(generator=generator, evaluator=evaluator, xopt_dump_file=f"{tmp_path}/x.yaml").step()
    stated = read_table(tmp_path / "x.yaml").attrs
    assert (sorted(stated["knobs"]), stated["goals"]) == (["foil", "x"], {"f": "minimize"})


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


ENSEMBLES = """
import numpy as np
from gest_api.vocs import VOCS
from libensemble import Ensemble
from libensemble.alloc_funcs.start_only_persistent import only_persistent_gens
from libensemble.gen_funcs.sampling import uniform_random_sample
from libensemble.specs import AllocSpecs, GenSpecs, LibeSpecs, SimSpecs
import loopctl

def bowl(rows, _, specs):
    out = np.zeros(1, specs["out"])
    out["f"] = np.sum((rows["x"] - 0.3) ** 2)
    return out

def run(name, **specs):
    ensemble = Ensemble(libE_specs=LibeSpecs(comms="local", nworkers=2), **specs)
    ensemble.exit_criteria = {"sim_max": 12}
    ensemble.add_random_streams()
    ensemble.run()
    ensemble.save_output(name)

if __name__ == "__main__":
    vocs = VOCS(variables={"u": [0, 1], "w": {1, 2}}, objectives={"f": "MINIMIZE"})
    run(
        "ours",
        gen_specs=GenSpecs(generator=loopctl.Generator(vocs), vocs=vocs, batch_size=2),
        sim_specs=SimSpecs(simulator=lambda point: {"f": (point["u"] - 0.3) ** 2}, vocs=vocs),
        alloc_specs=AllocSpecs(alloc_f=only_persistent_gens),
    )
    user = {"lb": np.zeros(2), "ub": np.ones(2), "gen_batch_size": 20}
    run(
        "classic",
        gen_specs=GenSpecs(gen_f=uniform_random_sample, outputs=[("x", float, 2)], user=user),
        sim_specs=SimSpecs(sim_f=bowl, inputs=["x"], outputs=[("f", float)]),
    )
"""


def test_libensemble_runs_the_generator_and_its_histories_are_read(tmp_path):
    pytest.importorskip("libensemble")
    (tmp_path / "run.py").write_text(ENSEMBLES)
    done = subprocess.run([sys.executable, "run.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = replay_log(next(tmp_path.glob("ours*.npy")), minimize="f", seeds=0)
    assert found.best.keys() == {"u", "w"} and found.best["u"] == pytest.approx(0.3, abs=0.1)

    table = read_table(next(tmp_path.glob("classic*.npy")))
    assert table.status.tolist() == ["ok"] * 12 + ["not evaluated"] * 8
    assert table.attrs["knobs"] == ["x_0", "x_1"] and table.f[12:].isna().all()
    np.testing.assert_allclose(table.f[:12], ((table.x_0 - 0.3) ** 2 + (table.x_1 - 0.3) ** 2)[:12])
