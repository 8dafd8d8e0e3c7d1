"""The real programs through a seeded storm of faults, judged by the laser's own log.

python -m benchmarks.soak [--shots 100000] [--faults 200] [--seed 0]
python -m benchmarks.soak --resume-only    # time a resume of the record that the last soak left
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from adapters.laser.virtual import KNOBS
from benchmarks import store
from benchmarks.fault_proxy import FAULTS, FaultProxy, Message
from loopctl.campaign.campaign import Campaign
from loopctl.record.reader import Record
from surrogate import optics
from surrogate.ensemble import Ensemble

KILLS = ("kill loop", "kill planner", "kill adapter")
RATE_HZ = 1000
PATIENCE_S = 600


class Rig:
    """`loopctl serve laser` and `loopctl run` on the demo's campaign, as processes to kill."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shot_log = folder / "fired.jsonl"
        self.shot_log.touch()
        self.campaign = Campaign(folder / "soak.toml")
        self.orphans = 0
        self.address = "tcp://127.0.0.1:0"
        self._programs: dict[str, subprocess.Popen[bytes]] = {}
        self._fired = self._counted_bytes = 0

    def _start(self, role: str, *arguments: object) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "loopctl", *map(str, arguments), "--json"]
        with (self.folder / f"{role}.log").open("ab") as log:
            self._programs[role] = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        return self._programs[role]

    def start_adapter(self) -> None:
        adapter = self._start(
            "adapter",
            *("serve", "laser", "--address", self.address, "--rate", RATE_HZ),
            *("--shot-log", self.shot_log, "--journal", self.folder / "journal"),
        )
        assert adapter.stdout
        self.address = json.loads(adapter.stdout.readline())["address"]

    def write_campaign(self, address: str) -> None:
        """The file that `loopctl init` writes, sent to `address`, with no end."""
        self.campaign.file.unlink(missing_ok=True)
        problem, _ = Campaign.init(self.campaign.file).file.read_text().split("\n[adapter.laser]")
        self.campaign.file.write_text(f'{problem}\n[adapter]\naddress = "{address}"\n')

    def start_loop(self) -> None:
        self._start("loop", "run", self.campaign.file)

    def stop_loop(self) -> None:
        children = self._children("loop")
        self.campaign.stop()
        loop = self._programs.pop("loop")
        loop.communicate(timeout=PATIENCE_S)
        if loop.returncode:
            raise RuntimeError(f"The loop failed: see {self.folder / 'loop.log'}")
        self._count_orphans(children)

    def _children(self, role: str) -> list[psutil.Process]:
        return psutil.Process(self._programs[role].pid).children(recursive=True)

    def kill(self, role: str) -> None:
        children = self._children(role) if self._programs[role].poll() is None else []
        with self._programs.pop(role) as program:
            program.kill()
        self._count_orphans(children)

    def _count_orphans(self, children: list[psutil.Process]) -> None:
        deadline_s = time.monotonic() + 30
        while (left := list(filter(_is_alive, children))) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        self.orphans += len(left)
        for orphan in left:
            orphan.kill()

    def kill_planner(self) -> bool:
        """False if there is none: a killed one is replaced only when the next plan is due."""
        planners = list(filter(_is_alive, self._children("loop")))  # the loop has no other child
        for planner in planners:
            planner.kill()
        self._count_orphans(planners)
        return bool(planners)

    def loop_cpu_s(self) -> dict[str, float]:
        loop = psutil.Process(self._programs["loop"].pid)
        planner_s = sum(sum(child.cpu_times()[:2]) for child in self._children("loop"))
        return {"loop_cpu_s": sum(loop.cpu_times()[:2]), "planner_cpu_s": planner_s}

    def close(self) -> None:
        for role in list(self._programs):
            self.kill(role)

    def fired(self) -> int:
        with self.shot_log.open("rb") as log:
            log.seek(self._counted_bytes)
            fresh = log.read()
        self._counted_bytes += len(fresh)
        self._fired += fresh.count(b"\n")
        return self._fired

    def wait(self, condition: Callable[[], bool], what: str, pause_s: float = 0.01) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            ended = [role for role, program in self._programs.items() if program.poll() is not None]
            if ended or time.monotonic() > deadline_s:
                raise RuntimeError(f"No {what} (ended: {ended}). The logs are in {self.folder}.")
            time.sleep(pause_s)

    def wait_for_shot(self, number: int) -> None:
        self.wait(lambda: self.fired() >= number, f"shot {number}")


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def soak(folder: Path, shots: int, faults: int, seed: int) -> dict[str, Any]:
    """Run at least `shots` shots through `faults` faults, an equal share of each kind."""
    chance = random.Random(seed)
    kinds = [*KILLS, *FAULTS]
    schedule = [kinds[number % len(kinds)] for number in range(faults)]
    chance.shuffle(schedule)
    moments = sorted(chance.randrange(1, shots) for _ in schedule)
    rig, started_s, planner_kills_due = Rig(folder), time.monotonic(), 0
    try:
        rig.start_adapter()
        with FaultProxy(rig.address, seed) as proxy:
            rig.write_campaign(proxy.address)
            rig.start_loop()
            for moment, fault in zip(moments, schedule, strict=True):
                rig.wait_for_shot(max(moment, rig.fired() + 1))
                planner_kills_due += fault == "kill planner"
                if planner_kills_due:
                    planner_kills_due -= rig.kill_planner()
                if fault == "kill loop":
                    rig.kill("loop")
                    rig.start_loop()
                elif fault == "kill adapter":
                    rig.kill("adapter")
                    rig.start_adapter()
                elif fault in FAULTS:
                    proxy.spoil(fault, chance.randint(2, 10))
            for _ in range(planner_kills_due):
                rig.wait(rig.kill_planner, "planner", pause_s=0.2)
            rig.wait(lambda: proxy.calm, "end of the faults")
            rig.wait_for_shot(max(shots, rig.fired() + 100))
            rig.stop_loop()
    finally:
        rig.close()
    return {
        "seed": seed,
        "faults": dict(Counter(schedule)),
        "messages_spoilt": dict(proxy.spoilt),
        "wall_s": time.monotonic() - started_s,
        **judge(rig, proxy.acknowledged),
    }


def judge(rig: Rig, acknowledged: dict[int, Message]) -> dict[str, Any]:
    """Compare the record with what the laser fired and what the proxy saw acknowledged."""
    lines = [json.loads(line) for line in rig.shot_log.read_text().splitlines()]
    fired = {line["shot_id"]: line["setpoint"] for line in lines}
    with Record(rig.campaign.folder) as record:
        intents = {entry.shot_id: entry.body for entry in record.entries("intent")}
        model_hash = next(record.entries("start")).body["model_hash"]
        versions = Counter(entry.shot_id for entry in record.entries("result"))
        results = {result.shot_id: result for result in record.results()}
    status = {shot_id: result.status for shot_id, result in results.items()}
    lost = {shot_id for shot_id in status if status[shot_id] == "lost"}
    measured = {shot_id for shot_id in status if status[shot_id] in ("ok", "no_data")}
    outside_gate = _outside_gate(fired, rig.campaign.folder / "models" / model_hash)
    violations = {
        "fired_twice": len(lines) - len(fired),
        "fired_out_of_order": int(np.sum(np.diff([line["shot_id"] for line in lines]) < 0)),
        "fired_without_its_intent": sum(
            intents.get(shot_id, {}).get("setpoint") != fired[shot_id] for shot_id in fired
        ),
        "outside_limits": sum(
            any(not KNOBS[name].low <= value <= KNOBS[name].high for name, value in knobs.items())
            for knobs in fired.values()
        ),
        "past_the_gate": _count_unsupported(outside_gate, fired, measured),
        "acknowledged_but_lost": sum(
            shot_id not in results or results[shot_id].outcomes != report["outcomes"]
            for shot_id, report in acknowledged.items()
        ),
        "counted_twice": sum(count > 1 for count in versions.values()),
        "fired_but_neither_measured_nor_marked_lost": len(fired.keys() - measured - lost),
        "measured_but_never_fired": len(measured - fired.keys()),
        "left_open": len(intents.keys() - results.keys()),
        "orphans": rig.orphans,
    }
    return {
        "fired": len(lines),
        "acknowledged": len(acknowledged),
        "statuses": dict(Counter(status.values())),
        "marked_lost_and_fired": len(lost & fired.keys()),
        "admitted_for_measured_shots_nearby": len(outside_gate) - violations["past_the_gate"],
        "violations": violations,
    }


def _outside_gate(fired: dict[int, dict[str, float]], model: Path) -> list[int]:
    """The shots whose spread is over the threshold, worked out afresh from what was fired."""
    knobs = {name: np.array([setpoint[name] for setpoint in fired.values()]) for name in KNOBS}
    tau_fs = optics.duration_fs(28, knobs["gdd_fs2"])
    a0 = optics.a0(knobs["energy_j"], tau_fs, optics.spot_um(4, knobs["focus_um"]))
    inputs = {**knobs, "a0": a0, "tau_fs": tau_fs, "n0_nc": np.full(len(fired), 30.0)}
    ensemble = Ensemble.load(model)
    cases = np.column_stack([inputs[name] for name in ensemble.inputs])
    blocks = np.array_split(cases, len(cases) // 4096 + 1)
    admitted = np.concatenate([ensemble.gate.judge(block).admitted for block in blocks])
    return [shot_id for shot_id, inside in zip(fired, admitted, strict=True) if not inside]


def _count_unsupported(
    shot_ids: list[int], fired: dict[int, dict[str, float]], measured: set[int]
) -> int:
    """How many of these shots lacked five earlier measured ones within 5% of the ranges."""
    ids, columns = np.array(sorted(fired)), []
    for name, stage in KNOBS.items():
        values = np.array([stage.low, stage.high, *(fired[i][name] for i in ids)])
        values = np.log(values) if name in ("energy_j", "thickness_um") else values
        columns.append((values[2:] - values[0]) / (values[1] - values[0]))
    points = np.column_stack(columns)
    is_measured = np.isin(ids, list(measured))
    measured_points = points[is_measured]
    measured_before: list[int] = (np.cumsum(is_measured) - is_measured).tolist()
    unsupported = 0
    for place in np.searchsorted(ids, shot_ids):
        earlier = measured_points[: measured_before[place]]
        unsupported += not any(  # the latest shots nearly always settle it
            np.sum(np.sum((some - points[place]) ** 2, axis=1) <= 0.05**2 + 1e-9) >= 5
            for some in (earlier[-50:], earlier[-2000:], earlier)
        )
    return unsupported


def time_resume(folder: Path) -> dict[str, float]:
    """From typing `loopctl run` to the first new shot in the laser's log."""
    rig = Rig(folder)
    try:
        rig.start_adapter()
        rig.write_campaign(rig.address)
        shots, started_s = rig.fired(), time.monotonic()
        rig.start_loop()
        rig.wait_for_shot(shots + 1)
        figures = {"shots": shots, "resume_s": time.monotonic() - started_s, **rig.loop_cpu_s()}
        rig.stop_loop()
    finally:
        rig.close()
    return figures | {"load_average": psutil.getloadavg()[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shots", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume-only", action="store_true")
    options = parser.parse_args()
    folder = store.SCRATCH / "soak"
    if not options.resume_only:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        figures = soak(folder, options.shots, options.faults, options.seed)
        store.save("soak", figures)
        if any(figures["violations"].values()):
            sys.exit("A promise was broken.")
    store.save("resume", time_resume(folder))


if __name__ == "__main__":
    main()
