"""`loopctl check` on the adapters that ship. EPICS and the example have their own files."""

import json

import pytest

from tests.adapters.link.helpers import ANY_PORT, program

LASER = "energy_j=1,focus_um=0,gdd_fs2=0,thickness_um=1,preplasma_um=0.1"
PIC = "a0=5,tau_fs=30,n0_nc=20,thickness_um=0.5,preplasma_um=0.05"


@pytest.mark.parametrize(
    ("command", "at"),
    [(("laser", "--truth", "analytic", "--rate", 100), LASER), (("pic", "--workers", 1), PIC)],
    ids=["laser", "pic"],
)
def test_it_passes_the_contract(cli, tmp_path, command, at):
    serve = ("-m", "loopctl", "serve", *command, "--address", ANY_PORT, "--json")
    with program(*serve, cwd=tmp_path) as (_, line):
        run = cli("check", json.loads(line)["address"], "--fire", "--at", at, "--json")
    assert (run.code, run.json["failed"]) == (0, 0), run.json
    assert run.json["passed"] == 17  # none of their knobs has a largest move
