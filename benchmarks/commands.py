"""Every command beside its Python counterpart, on a small input and on ten times the usual one."""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, build_opener

import psutil

import loopctl
from adapters.link.address import ANY_PORT
from benchmarks.command_inputs import Inputs
from benchmarks.store import RESULTS, save
from benchmarks.watch import LOOPCTL

_SAMPLE_S, _SAMPLES_PER_CENSUS = 0.02, 10


class Job(NamedTuple):
    """In `command` and `python`, SIZE stands for the size, and GIVEN for what `given` makes."""

    command: str
    python: str  # run after an import of the names that it uses; empty if there is none
    given: Callable[[Inputs, int], object] | None = None
    sizes: tuple[int, ...] = (0,)
    unit: str = ""
    ready: Callable[[str], object] | None = None  # of a server: waits, given its first line


def _first_figure(announcement: str) -> None:
    (url,) = (word for word in announcement.split() if word.startswith("http://127.0.0.1:"))
    with build_opener(ProxyHandler({})).open(f"{url}panel?key=outcome") as answer:
        assert "figure" in json.load(answer)["blocks"][0]


def _on_record(command: str, python: str, **others: Any) -> Job:
    return Job(command, python, Inputs.record, (30, 300_000), "shots", **others)


JOBS = {
    "--help": Job("--help", "import loopctl"),
    "init": Job("init", "Campaign.init('campaign.toml')"),
    "keys": Job("keys", "create_keys('keys')"),
    "demo": Job("demo --seed 71", ""),
    "demo, unpaced": Job(
        "demo --rate 0 --shots SIZE --seed 71",
        "demo = Campaign.demo(seed=71); demo.run(SIZE, {'adapter.laser.rate_hz': 0}); "
        "demo.report()",
        sizes=(30, 3000),
        unit="shots",
    ),
    "run": Job(
        "run GIVEN --out scan --shots SIZE",
        "Campaign(GIVEN, 'scan').run(SIZE)",
        Inputs.energy_window,
        (20, 2000),
        "spectra",
    ),
    "run, resumed": Job(
        "run GIVEN/demo.toml --out GIVEN",
        "Campaign.demo(GIVEN).run()",
        Inputs.unfinished_record,
        (30, 300_000),
        "shots",
    ),
    "status": _on_record("status GIVEN", "Campaign(GIVEN).status()"),
    "pause": Job("pause GIVEN", "Campaign(GIVEN).pause()", Inputs.running),
    "resume": Job("resume GIVEN", "Campaign(GIVEN).resume()", Inputs.paused),
    "stop": Job("stop GIVEN", "Campaign(GIVEN).stop()", Inputs.running),
    "export to CSV": _on_record("export GIVEN -o a.csv", "Campaign(GIVEN).export('a.csv')"),
    "export to Parquet": _on_record("export GIVEN -o a.pq", "Campaign(GIVEN).export('a.pq')"),
    "report": _on_record("report GIVEN -o a.html", "Campaign(GIVEN).report('a.html')"),
    "watch": _on_record("watch GIVEN --port 0", "Campaign(GIVEN).watch(0)", ready=_first_figure),
    "replay of a log": Job(
        "replay GIVEN --maximize e_max_mev",
        "write_replay_report(replay_log(GIVEN, 'e_max_mev'), 'replay')",
        Inputs.shot_log,
        (40, 1500),
        "shots",
    ),
    "replay --shot": Job(
        "replay GIVEN --shot 17 --seeds 0 -o replay",
        "write_replay_report(replay_log(GIVEN, shot=17, seeds=0), 'replay')",
        Inputs.record,
        (30, 3000),
        "shots",
    ),
    "serve laser": Job(
        f"serve laser --address {ANY_PORT}",
        "laser = VirtualLaser(); serve(lambda setpoint: laser.fire(setpoint, 0), "
        f"'{ANY_PORT}', ready=print, knobs={{'focus_um': (-100, 100)}})",
        ready=len,
    ),
    "serve pic": Job(
        f"serve pic --address {ANY_PORT}",
        f"serve_pic(address='{ANY_PORT}', ready=print)",
        ready=len,
    ),
    "check": Job("check GIVEN", "check_adapter(GIVEN)", Inputs.adapter),
    "simulate": Job(
        "simulate GIVEN -o runs.pq",
        "simulate_table(GIVEN, 'runs.pq')",
        Inputs.thin_cases,
        (2, 100),
        "runs",
    ),
    "import": Job(
        "import GIVEN -o runs.pq",
        "write_table(import_runs([GIVEN]), 'runs.pq')",
        Inputs.queue_folder,
        (20, 5000),
        "runs",
    ),
    "dataset --check": Job(
        "dataset core --check SIZE --root GIVEN", "", Inputs.stored_runs, (4,), "runs"
    ),
    "train": Job(
        "train GIVEN --outputs e_max_mev,flux_per_m2 -o model",
        "train(GIVEN, outputs=['e_max_mev', 'flux_per_m2']).save('model')",
        Inputs.runs,
        (100, 10_000),
        "rows",
    ),
    "predict": Job(
        "predict GIVEN -o predicted.csv",
        "write_table(Ensemble.load().predict(GIVEN), 'predicted.csv')",
        Inputs.cases,
        (10, 100_000),
        "rows",
    ),
    "evaluate": Job(
        "evaluate GIVEN -o a.html",
        "evaluate_model(Ensemble.load(), GIVEN, 'a.html')",
        Inputs.runs,
        (100, 10_000),
        "rows",
    ),
    "map": Job(
        "map --points SIZE",
        "model = Ensemble.load(); write_map(model, scan(model, points=SIZE), 'map.html')",
        sizes=(1000, 1_000_000),
        unit="points",
    ),
}


def _arguments(job: Job, way: str, size: int, given: str) -> list[str]:
    if way == "command":
        words = job.command.replace("SIZE", str(size)).split()
        return [*LOOPCTL, *(word.replace("GIVEN", given) for word in words)]
    used = sorted({*re.findall(r"\w+", job.python)} & {*loopctl.__all__})
    script = [f"from loopctl import {name}" for name in used]
    script += [f"SIZE, GIVEN = {size}, {given!r}", job.python]
    return [sys.executable, "-u", "-c", "\n".join(script)]


def _peak_mb(process: "subprocess.Popen[str]") -> float:
    """The most that it and its descendants held at once."""
    peak, samples = 0, 0
    while process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            if samples % _SAMPLES_PER_CENSUS == 0:
                family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        samples += 1
        time.sleep(_SAMPLE_S)
    return peak / 1e6


def measure(arguments: list[str], ready: Callable[[str], object] | None) -> dict[str, float]:
    """Run a program in an empty folder. A server is timed until it is ready, and then ended."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        errors = stack.enter_context(tempfile.TemporaryFile("w+"))
        sampler = stack.enter_context(ThreadPoolExecutor(1))
        started_s, cpu_s = time.perf_counter(), sum(os.times()[2:4])
        with subprocess.Popen(
            arguments, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process:
            assert process.stdout
            peak_mb = sampler.submit(_peak_mb, process)
            try:
                if ready is None:
                    process.communicate()
                elif announcement := process.stdout.readline():
                    ready(announcement)
                wall_s = time.perf_counter() - started_s
                failed = process.returncode if ready is None else not announcement
            finally:
                process.terminate()
        if failed:
            errors.seek(0)
            raise RuntimeError(f"{arguments} failed: {errors.read()[-2000:]}")
        return {"wall_s": wall_s, "cpu_s": sum(os.times()[2:4]) - cpu_s, "mb": peak_mb.result()}


def time_job(job: Job, inputs: Inputs, ways: list[str]) -> list[dict[str, Any]]:
    rows = []
    for size in job.sizes:
        row: dict[str, Any] = {"input": f"{size:,} {job.unit}" if size else ""}
        for way in ways:
            if getattr(job, way):
                given = str(job.given(inputs, size)) if job.given else ""
                row[way] = measure(_arguments(job, way, size, given), job.ready)
        rows.append(row)
    return rows


def markdown(name: str, row: dict[str, Any]) -> str:
    cells = [name, row["input"]]
    for way in ("command", "python"):
        used = row.get(way)
        cells += "{wall_s:.2f} {cpu_s:.2f} {mb:.0f}".format(**used).split() if used else [""] * 3
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", help="such as export; by default all")
    parser.add_argument("--no-python", action="store_true", help="time the commands alone")
    options = parser.parse_args()
    if unknown := {*options.commands} - {_command(job) for job in JOBS.values()}:
        parser.error(f"there is no job for {', '.join(unknown)}")
    logging.getLogger("adapters").setLevel(logging.ERROR)  # `check` sends bad messages on purpose
    stored = RESULTS / "commands.json"
    figures = json.loads(stored.read_bytes()) if stored.exists() else {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        inputs = Inputs(Path(folder), stack)
        for name, job in JOBS.items():
            if not options.commands or _command(job) in options.commands:
                ways = ["command"] if options.no_python else ["command", "python"]
                figures[name] = time_job(job, inputs, ways)
                print(*(markdown(name, row) for row in figures[name]), sep="\n", file=sys.stderr)
    figures = {name: figures[name] for name in JOBS if name in figures}
    save("commands", figures)
    print("| Command | Input | Wall, s | CPU, s | MB | Python: wall, s | CPU, s | MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    print(*(markdown(name, row) for name in figures for row in figures[name]), sep="\n")


def _command(job: Job) -> str:
    return job.command.split()[0].lstrip("-")


if __name__ == "__main__":
    main()
