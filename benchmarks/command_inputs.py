"""What `benchmarks.commands` gives the commands. Nothing else uses its seed."""

import shutil
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from adapters.link.address import ANY_PORT
from adapters.link.device import FunctionDevice
from adapters.link.server import Server
from adapters.pic.case import CORE_BOX
from adapters.pic.queue.result import RunResult
from adapters.pic.queue.task import RESULT_NAME
from benchmarks.watch import LOOPCTL, lengthen
from loopctl.campaign.campaign import Campaign
from loopctl.campaign.control import ENDED
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError

SEED = 71
_ROOT = Path(__file__).parents[1]
_REAL_SHOTS = 3000


class Inputs:
    """Each method takes a size, and returns a path or an address that lasts as long as `stack`."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._live: subprocess.Popen[bytes] | None = None

    def record(self, shots: int) -> Path:
        """The demo's. A long one repeats the shots of a shorter one."""
        folder = self._folder / f"record-{shots}"
        if folder.exists():
            return folder
        if shots <= _REAL_SHOTS:
            Campaign.demo(folder, SEED).run(shots, {"adapter.laser.rate_hz": 0})
        else:
            lengthen(shutil.copytree(self.record(_REAL_SHOTS), folder), shots)
        return folder

    def unfinished_record(self, shots: int) -> Path:
        """One that has a single shot to go."""
        shutil.rmtree(folder := self._folder / "unfinished", ignore_errors=True)
        file = shutil.copytree(self.record(shots), folder) / "demo.toml"
        _edited(file, file, lambda tables: tables["stop"].update(shots=shots + 1))
        return folder

    def energy_window(self, _: int) -> Path:
        """The example, unpaced and on another laser."""
        return _edited(
            _ROOT / "examples" / "energy_window.toml",
            self._folder / "window.toml",
            lambda tables: tables["adapter"]["laser"].update(seed=SEED, rate_hz=0),
        )

    def running(self, _: int) -> Path:
        campaign = Campaign(self._folder / "live")
        if self._live is None or campaign.status()["state"] in ENDED:
            if self._live:
                self._live.wait()
            demo = [*LOOPCTL, "demo", "--shots", "100000", "--out", str(campaign.folder)]
            quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self._live = self._stack.enter_context(subprocess.Popen(demo, **quiet))
            self._stack.callback(self._live.terminate)
        while self._live.poll() is None:
            with suppress(InputError):
                if (state := campaign.status()["state"]) == "running":
                    return campaign.folder
                if state == "paused":
                    campaign.resume()
            time.sleep(0.1)
        raise RuntimeError("The demo ended.")

    def paused(self, size: int) -> Path:
        Campaign(folder := self.running(size)).pause()
        return folder

    def adapter(self, _: int) -> str:
        device = FunctionDevice(lambda setpoint: {"y": 1}, knobs={"x": (0, 1)})
        journal = tempfile.mkdtemp(dir=self._folder)
        return self._stack.enter_context(Server(device, ANY_PORT, journal)).address

    def shot_log(self, shots: int) -> Path:
        """Bursts of four on a grid of three knobs, with 15% scatter."""
        random = np.random.default_rng(SEED)
        steps = np.repeat(random.integers(-3, 4, (shots // 4, 3)), 4, axis=0)
        log = pd.DataFrame(steps * [20, 150, 0.25] + [0, 0, 1])
        log.columns = ["focus_um", "gdd_fs2", "thickness_um"]
        peak_mev = 20 / (1 + ((steps - [1, 0, -1]) ** 2).sum(1) / 12)
        return self._written(log.assign(e_max_mev=peak_mev * random.lognormal(0, 0.15, shots)))

    def cases(self, rows: int) -> Path:
        return self._written(_cases(rows))

    def thin_cases(self, rows: int) -> Path:
        """Quick runs, so that what surrounds the solver shows."""
        return self._written(_cases(rows).assign(n0_nc=10, thickness_um=0.3, preplasma_um=0.05))

    def runs(self, rows: int) -> Path:
        """The shipped model's answers, with 5% noise."""
        cases, outcomes = _cases(rows), ["e_max_mev", "flux_per_m2"]
        noise = np.random.default_rng(SEED).lognormal(0, 0.05, (rows, 2))
        return self._written(cases.join(Ensemble.load().predict(cases)[outcomes] * noise))

    def queue_folder(self, runs: int) -> Path:
        if not (folder := self._folder / f"queue-{runs}").exists():
            energy_mev = np.linspace(0.1, 30, 160)
            for seed, case in enumerate(_cases(runs).to_dict("records")):
                result = RunResult(
                    inputs=case,
                    seed=seed,
                    outcomes={"e_max_mev": 30, "flux_per_m2": 1e21},
                    energy_mev=energy_mev.tolist(),
                    spectrum=np.exp(-energy_mev / case["a0"]).tolist(),
                )
                (run := folder / "runs" / f"run-{seed}").mkdir(parents=True)
                (run / RESULT_NAME).write_text(result.model_dump_json(), encoding="utf-8")
        return folder

    def stored_runs(self, _: int) -> Path:
        shutil.copytree(_ROOT / "datasets", self._folder / "datasets")
        return self._folder

    def _written(self, table: pd.DataFrame) -> Path:
        table.to_csv(path := self._folder / "table.csv", index=False)
        return path


def _cases(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    return pd.DataFrame({n: random.uniform(r.low, r.high, rows) for n, r in CORE_BOX.items()})


def _edited(source: Path, file: Path, edit: Callable[[dict[str, Any]], None]) -> Path:
    edit(tables := tomllib.loads(source.read_text(encoding="utf-8")))
    file.write_text(tomli_w.dumps(tables), encoding="utf-8")
    return file
