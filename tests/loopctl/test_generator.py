import copy

import numpy as np
import pandas as pd
import pytest
from gest_api.vocs import VOCS, ContinuousVariable

from loopctl import train
from loopctl.generator import Generator

PLAIN = VOCS(
    variables={"x": [0, 1], "y": [0, 1]}, objectives={"f": "MINIMIZE"}, constants={"k": "on"}
)


def bowl(point):
    return (point["x"] - 0.3) ** 2 + (point["y"] - 0.6) ** 2


def search(generator, function, rounds, batch=1):
    for _ in range(rounds):
        generator.ingest([point | function(point) for point in generator.suggest(batch)])
    return generator.best()


def results(generator):
    return generator.optimiser.diagnostics().results


def test_batches_have_their_size_ids_and_constants_and_find_the_minimum():
    generator = Generator(PLAIN, seed=1)
    points = generator.suggest(7)
    assert [point["_id"] for point in points] == list(range(7))
    assert len({point["x"] for point in points}) == 7 and points[0]["k"] == "on"
    assert len(generator.suggest()) == 1 and generator.suggest(0) == []
    generator.ingest([point | {"f": bowl(point), "comment": "fine"} for point in points])
    best = search(generator, lambda point: {"f": bowl(point)}, 5, batch=3)
    assert best.keys() == {"x", "y", "k"} and bowl(best) < 2e-3


def test_a_deep_copy_goes_its_own_identical_way():
    generator = Generator(PLAIN, seed=2)
    search(generator, lambda point: {"f": bowl(point)}, 7)
    twin = copy.deepcopy(generator)
    assert twin.suggest(2) == generator.suggest(2) != Generator(PLAIN, seed=3).suggest(2)


def test_results_may_lack_an_id_but_a_faulty_batch_is_refused_whole():
    generator, shot = Generator(PLAIN), {"x": 0.1, "y": 0.2, "f": 1.0}
    generator.ingest([shot, shot | {"_id": None}, shot | {"_id": float("nan")}])
    for faulty, message in (({"_id": 0}, "_id"), ({"x": None}, "x ="), ({"f": "high"}, "f =")):
        with pytest.raises(ValueError, match=message):
            generator.ingest([shot, shot | faulty])
    generator.add_data(pd.DataFrame([shot | {"_id": 77}]))
    assert results(generator) == 4


def test_ignored_and_failed_trials_teach_no_value():
    generator = Generator(PLAIN)
    ignored, failed = generator.suggest(2)
    generator.ingest([ignored | {"f": -9.0, "_ignored": True}, failed | {"f": -9.0, "_status": 3}])
    assert results(generator) == 1
    with pytest.raises(ValueError, match="no best setting yet"):
        generator.best()


def test_integer_listed_and_named_values_and_a_constraint():
    variables = {
        "n": ContinuousVariable(domain=[0, 10], dtype=int),
        "foil": {"gold", "kapton", "steel"},
        "only": {4},
    }
    vocs = VOCS(
        variables=variables, objectives={"f": "MAXIMIZE"}, constraints={"c": ["LESS_THAN", 6.5]}
    )
    best = search(
        Generator(vocs), lambda p: {"f": p["n"] + 5 * (p["foil"] == "kapton"), "c": p["n"]}, 16
    )
    assert best == {"n": 6, "foil": "kapton", "only": 4} and type(best["n"]) is int


def test_an_unbounded_contextual_variable_is_learnt_and_never_suggested():
    vocs = VOCS(variables={"x": [0, 1], "heat": "contextual"}, objectives={"f": "MINIMIZE"})
    generator = Generator(vocs)
    rows = np.random.default_rng(0).random((40, 2))
    generator.ingest([{"x": x, "heat": 300 + 50 * h, "f": (x - h) ** 2} for x, h in rows])
    (point,) = generator.suggest(1, context={"heat": 340})
    assert "heat" not in point
    assert generator.best()["x"] == pytest.approx(0.8, abs=0.06)


def test_a_problem_that_it_cannot_solve_is_refused():
    with pytest.raises(ValueError, match="objective"):
        Generator(VOCS(variables={"x": [0, 1]}))
    with pytest.raises(ValueError, match="Did you mean 'prior'"):
        Generator(PLAIN, priors={})


def test_a_lone_result_is_refused_with_the_cure():
    generator = Generator(VOCS(variables={"x": [0, 1]}, objectives={"f": "MAXIMIZE"}))
    with pytest.raises(ValueError, match=r"ingest\(\[result\]\)"):
        generator.ingest({"x": 0.5, "f": 1.0})


def test_a_misspelt_or_forgotten_outcome_is_refused_unless_the_shot_failed():
    vocs = VOCS(
        variables={"x": [0, 1]},
        objectives={"signal": "MAXIMIZE"},
        constraints={"c": ["LESS_THAN", 1]},
    )
    generator = Generator(vocs)
    (point,) = generator.suggest(1)
    with pytest.raises(ValueError, match=r"no 'signal', only .*'singal'"):
        generator.ingest([point | {"singal": 1.0, "c": 0}])
    with pytest.raises(ValueError, match="no 'c'"):
        generator.ingest([point | {"signal": 1.0}])
    assert results(generator) == 0
    unmeasured = [{"signal": None, "c": np.nan}, {"_status": 3}, {"xopt_error": True}]
    generator.ingest([{"x": 0.1} | result for result in unmeasured])
    assert results(generator) == 3


def test_a_point_that_is_measured_again_gives_another_shot_and_a_resent_result_does_not():
    generator = Generator(PLAIN)
    (point,) = generator.suggest(1)
    for value in (1.0, 1.0, 1.2, 0.9):
        generator.ingest([point | {"f": value}])
    assert generator.data.f.tolist() == [1.0, 1.2, 0.9] and results(generator) == 3


def test_context_that_was_given_for_a_point_serves_its_result():
    vocs = VOCS(variables={"x": [0, 1], "heat": "contextual"}, objectives={"f": "MINIMIZE"})
    generator = Generator(vocs)
    with pytest.raises(ValueError, match="Did you mean 'heat'"):
        generator.suggest(1, context={"haet": 300})
    with pytest.raises(ValueError, match="no 'heat'"):
        generator.ingest([{"x": 0.5, "haet": 300, "f": 1.0}])
    for heat in (300, 340):
        generator.ingest([point | {"f": 1.0} for point in generator.suggest(1, {"heat": heat})])
    assert generator.data.heat.tolist() == [300, 340]
    heat = generator.optimiser.problem.context["heat"]
    assert heat.min < 300 < 340 < heat.max


def test_an_outcome_may_come_from_the_spectrum_instead():
    vocs = VOCS(variables={"x": [0, 1]}, objectives={"n": "MAXIMIZE"})
    generator = Generator(vocs, outcomes={"n": {"spectrum": "count", "window_mev": [2, 4]}})
    generator.ingest([{"x": 0.5, "energy_mev": np.linspace(1, 5, 9), "spectrum": np.full(9, 10.0)}])
    assert generator.data.n.item() == pytest.approx(20)


def test_a_prior_may_be_given_as_a_path(tmp_path):
    x = np.linspace(0, 1, 60)
    table = pd.DataFrame({"x": x, "y": 2 - (x - 0.8) ** 2})
    train(table, ["x"], ["y"], effort="low").save(tmp_path / "model")
    vocs = VOCS(variables={"x": [0, 1]}, objectives={"y": "MAXIMIZE"})
    (point,) = Generator(vocs, prior={"model": tmp_path / "model"}).suggest(1)
    assert point["x"] == pytest.approx(0.8, abs=0.15)
