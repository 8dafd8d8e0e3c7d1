"""`loopctl check` passes good adapters, and names what is wrong with broken ones."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from adapters.link.contract import check_adapter
from adapters.link.security import create_keys
from adapters.link.server import Server
from tests.adapters.link.helpers import ANY_PORT, Bench, program

EXAMPLE = Path(__file__).parents[3] / "examples/minimal_adapter.py"
# A word of the rule that should fail, and the change to the example that breaks it.
BREAKS = {
    "version": ('hello["protocol"] != 1', "False"),
    "second campaign": ("old.campaign is not campaign and", "False and"),
    "later epoch": ('hello["epoch"] <= campaign.epoch', "False"),
    "once and in order": ("number == session.commands", "number >= session.commands"),
    "kept until": ('request["stored"]', 'request["received"]'),
    "repeat of it": ("queued or running or answered:", "queued or running:"),
    "expired": ('order.get("expires_s", math.inf)', "math.inf"),
    "from a loop": ('min(request["clock_s"], now)', "now"),
    "critical": ("session.halted = True", "pass"),
    "largest": ('knob["max_move"] * (1 + 1e-9)', "1e9"),
    "other knobs": ("setpoint.keys() == KNOBS.keys()", "setpoint.keys() >= KNOBS.keys()"),
}


def test_the_python_adapter_passes_with_keys_and_fires_three_shots(tmp_path, cli):
    homes = create_keys(tmp_path)
    bench = Bench(max_move=5, window=4)
    with Server(bench, ANY_PORT, tmp_path, homes["adapter"]) as server:
        run = cli(
            "check", server.address, "--keys", homes["loop"], "--fire", "--at", "x=2", "--json"
        )
    assert (run.code, run.json["failed"], run.json["skipped"]) == (0, 0, 0)
    assert [shot.setpoint for shot in bench.entered] == [{"x": 2}] * 3


def test_nothing_is_ordered_without_permission_or_at_an_illegal_setting(tmp_path, cli):
    with Server(bench := Bench(), ANY_PORT, tmp_path) as server:
        run = cli("check", server.address)
        assert run.code == 0 and "11 passed, 0 failed, 7 skipped" in run.out
        assert "outside its limits" in cli("check", server.address, "--fire", "--at", "x=-1").err
        assert cli("check", server.address, "--fire", "--at", "x").code == 2
    assert not bench.entered


def test_the_example_passes_and_each_break_of_it_is_caught(tmp_path):
    source = EXAMPLE.read_text()
    assert "import loopctl" not in source and "adapters" not in source

    def failures(word):
        old, new = BREAKS.get(word, ("import", "import"))
        assert old in source
        (script := tmp_path / f"{word}.py").write_text(source.replace(old, new))
        with program(script, 0) as (_, address):
            findings = check_adapter(address, fire=True)
        return [finding.rule for finding in findings if finding.verdict != "passed"]

    with ThreadPoolExecutor(6) as pool:
        sound, *broken = pool.map(failures, ["sound", *BREAKS])
    assert sound == []
    for word, rules in zip(BREAKS, broken, strict=True):
        assert rules and word in rules[0], (word, rules)
