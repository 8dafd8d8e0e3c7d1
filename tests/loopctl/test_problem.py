import subprocess
import sys

import pytest

from loopctl import InputError
from loopctl.problem import Problem

GOOD = {
    "knobs": {"energy_j": {"min": 0.5, "max": 3}},
    "outcomes": {"e_max_mev": {}},
    "goals": [{"maximize": "e_max_mev"}],
}


def knob(**keys):
    return {"knobs": {"energy_j": keys}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (knob(min=1, mx=2), "knobs.energy_j: unknown key 'mx'. Did you mean 'max'"),
        (knob(min=2, max=1), r"knobs.energy_j: min \(2\) must be less than max \(1\)"),
        (knob(min=0, max=1, log=True), "knobs.energy_j: log = true needs a range above zero"),
        (knob(min=0, max=float("inf")), "knobs.energy_j.max: .*finite"),
        (knob(min=0, max=1, start=2), "start must lie from 0 to 1"),
        (knob(values=[1, 5], max_move=2), "max_move must be at least 4"),
        (knob(values=[1]), r"move it to \[constants\]"),
        ({"knobs": {f"x{i}": {"min": 0, "max": 1} for i in range(21)}}, "1 to 20 knobs, not 21"),
        ({"goals": [{"maximise": "e_max_mev"}]}, r"goals\[1\]: .*Did you mean 'maximize'"),
        ({"goals": [{"maximize": "emax_mev"}]}, r"goals\[1\]: .*Did you mean 'e_max_mev'"),
        ({"goals": [{"maximize": "energy_j"}]}, "no goal uses an outcome"),
        ({"goals": []}, r"give 1 to 3 \[\[goals\]\]"),
        ({"constants": {"energy_j": 1}}, r"constants.energy_j: is also in \[knobs\]"),
        ({"constraints": [{"keep": "energy_j"}]}, r"constraints\[1\]: give above, below or both"),
        ({"prior": {"inputs": {"a0": "e_max_mev"}}}, "prior.inputs.a0: .*only after the shot"),
        ({"outcomes": {"e_max_mev": {"window_mev": [1, 2]}}}, "window_mev needs spectrum"),
        ({"gate": {"mode": "off"}}, "gate.mode: .*'reject' or 'advise'"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cure(change, message):
    with pytest.raises(InputError, match=f"^mine.toml: .*{message}"):
        Problem.parse(GOOD | change, "mine.toml")


def test_only_a_measured_breach_of_a_critical_constraint_trips():
    constraints = [
        {"keep": "e_max_mev / energy_j", "below": 10, "critical": True},
        {"keep": "e_max_mev", "above": 100},
    ]
    problem = Problem.parse(GOOD | {"constraints": constraints})
    assert problem.tripped({"energy_j": 1, "e_max_mev": 11}) == [problem.constraints[0]]
    for value in (9, None, float("nan")):
        assert not problem.tripped({"energy_j": 1, "e_max_mev": value})


def test_the_shot_loops_side_loads_without_torch():
    code = "import sys, loopctl.problem, loopctl.optimiser; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
