"""Simulate before you shoot: promising rejects go to a PIC queue, and the gate opens there."""

import logging
import math
import queue
import secrets
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, Field

from adapters.link.client import Link
from adapters.protocol import NEVER_FIRED, Report, Status
from loopctl.learning.clouds import rejected_cases
from loopctl.learning.pooling import require_poolable
from loopctl.learning.trainer import Trainer
from loopctl.optimiser.prior import load_ensemble
from surrogate.ensemble import Ensemble
from surrogate.errors import InputError
from surrogate.files import atomic_path
from surrogate.training import extend

if TYPE_CHECKING:
    from loopctl.optimiser import Optimiser

logger = logging.getLogger(__name__)

FORMAT = 1
ASK_EVERY_S = 0.25
REJECTS_AT_ONCE = 8
# Distances in the model's domain, whose sides are 1. One run opens the gate about this far around.
SPACING = 0.06
SPACING_ONCE_LEARNED = 0.02


class Ledger(BaseModel):
    """What has been simulated, kept on disk so that a resumed campaign repeats none of it."""

    format: int = FORMAT
    campaign: str = Field(default_factory=lambda: f"scout-{secrets.token_hex(6)}")
    epoch: int = 0
    ordered: int = 0
    open: dict[int, dict[str, float]] = {}
    runs: list[dict[str, float]] = []  # inputs and outcomes
    failed: list[dict[str, float]] = []
    base: str = ""  # the hash of the model that the campaign file names
    model: str = Field(default="", pattern=r"^[0-9a-f]*$")  # the hash of the latest one
    learned: int = 0  # how many of the runs it was trained on


def _extend(base: Ensemble, runs: list[dict[str, float]], models: Path) -> str:
    unmeasured = dict.fromkeys(base.outputs, math.nan)
    grown = extend(base, [unmeasured | run for run in runs])
    grown.save(models / grown.hash)
    return grown.hash


class Scout:
    """Links a laser campaign's optimiser to the PIC queue at `address`.

    The shot loop calls `step`, which never waits: the link and the disk are served by a thread,
    and training by a process. Whatever happens to the queue, the shots go on.
    """

    def __init__(
        self,
        optimiser: "Optimiser",
        address: str,
        folder: Path | str,
        keys: Path | str | None = None,
        max_runs: int = 200,
    ) -> None:
        prior = optimiser.problem.prior
        if prior is None:
            raise InputError("A queue is attached to improve the prior. Add a [prior] section.")
        self._optimiser, self._max_runs = optimiser, max_runs
        self._base = load_ensemble(prior.model)
        self._path = Path(folder) / "simulations.json"
        self._models = Path(folder).resolve() / "models"
        self._ledger = ledger = self._load()
        ledger.epoch += 1
        self._save()
        self._link = Link(address, ledger.campaign, ledger.epoch, keys)
        try:
            self._declaration = self._link.connect(open_shots=ledger.open)
            self._check_fit()
        except BaseException:
            self._link.close()
            raise
        self._rejects: list[dict[str, float]] = []  # the loop fills it, and the thread empties it
        self._events: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._next_ask_s = 0.0
        self._trainer = Trainer()
        self._job: Future[str] | None = None
        self._taught = ledger.learned
        if ledger.model not in ("", self._base.hash):
            self._announce_model()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="scout", daemon=True)
        self._thread.start()

    def _load(self) -> Ledger:
        if not self._path.exists():
            return Ledger(base=self._base.hash)
        try:
            ledger = Ledger.model_validate_json(self._path.read_bytes())
        except ValueError as error:
            raise InputError(f"{self._path} is damaged. Remove it to simulate anew.") from error
        if ledger.format > FORMAT:
            raise InputError(f"{self._path} was written by a newer loopctl. Upgrade loopctl.")
        if self._base.hash not in (ledger.base, ledger.model):
            ledger.base, ledger.model, ledger.learned = self._base.hash, "", 0
        return ledger

    def _save(self) -> None:
        with atomic_path(self._path) as path:
            path.write_text(self._ledger.model_dump_json(), encoding="utf-8")

    def _check_fit(self) -> None:
        base, declaration = self._base, self._declaration
        if not declaration.repeatable:
            raise InputError(
                f"{self._link.address} is {declaration.name!r}, which is no simulation queue. "
                "Give the address of `loopctl serve pic`."
            )
        if not {*base.inputs} <= {*declaration.knobs} <= {*base.inputs, *base.constants}:
            raise InputError(
                f"The queue takes {', '.join(declaration.knobs)}, but the prior takes "
                f"{', '.join(base.inputs)}. Attach a queue of the code that it was trained on."
            )
        if declaration.outcomes and declaration.outcomes.keys().isdisjoint(base.outputs):
            raise InputError(f"The queue gives none of {', '.join(base.outputs)}. Attach another.")
        require_poolable(base, declaration, "simulator")

    def step(self) -> dict[str, Any] | None:
        """Pass on the promising rejects, swap in a retrained ensemble, and tell what is new."""
        if (now_s := time.monotonic()) >= self._next_ask_s and not self._is_spent:
            self._next_ask_s = now_s + ASK_EVERY_S
            if not self._rejects:
                self._rejects = self._optimiser.promising_rejects(REJECTS_AT_ONCE)
        if self._events.empty():
            return None
        event = self._events.get()
        if event["event"] == "model_extended":
            self._optimiser.swap_ensemble(event["folder"])
        return event

    @property
    def _is_spent(self) -> bool:
        ledger = self._ledger
        return len(ledger.runs) + len(ledger.failed) + len(ledger.open) >= self._max_runs

    @property
    def _may_order(self) -> bool:
        """Many workers would spend the whole budget before a model could say where it is needed."""
        ledger = self._ledger
        known = ledger.learned if self._job else self._taught
        unknown = len(ledger.runs) + len(ledger.open) - known
        has_room = unknown < max(REJECTS_AT_ONCE, self._max_runs / 4)
        return has_room and bool(self._link.free) and not self._is_spent

    def _serve(self) -> None:
        try:
            while not self._closing.is_set():
                self._store(self._link.poll(0.05))
                self._order()
                self._train()
        except Exception as error:
            logger.warning("Simulating has stopped; the shots go on. %s", error)
            self._events.put({"event": "simulating_stopped", "error": str(error)})
        finally:
            self._link.close()
            self._trainer.close()

    def _store(self, reports: list[Report]) -> None:
        ledger = self._ledger
        for report in reports:
            inputs = ledger.open.pop(-1 if report.shot_id is None else report.shot_id, None)
            if inputs is None or report.status in NEVER_FIRED:
                continue
            measured = {k: v for k, v in report.outcomes.items() if math.isfinite(v)}
            if report.status == Status.OK:
                ledger.runs.append(measured | inputs)
            else:
                ledger.failed.append(inputs)
            event = {"inputs": inputs, "status": str(report.status), "outcomes": measured}
            self._events.put({"event": "simulated", **event, "message": report.message})
        if reports:
            self._save()
            self._link.acknowledge(len(reports))

    def _order(self) -> None:
        ledger = self._ledger
        if not (self._rejects and self._may_order):
            return
        rejects, self._rejects = self._rejects, []
        rng = np.random.default_rng(ledger.ordered)
        for case in rejected_cases(self._optimiser.scene, rejects, rng):
            if not self._may_order:
                break
            values = self._base.constants | dict(zip(self._base.inputs, case, strict=True))
            inputs = {name: float(values[name]) for name in self._declaration.knobs}
            if self._declaration.objection(inputs, {}) or not self._is_new(inputs):
                continue
            shot_id, ledger.ordered = ledger.ordered, ledger.ordered + 1
            ledger.open[shot_id] = inputs
            self._save()
            self._link.send(shot_id, inputs)

    def _is_new(self, inputs: dict[str, float]) -> bool:
        """Near a run that the model has yet to learn, the gate may be about to open anyway."""
        ledger = self._ledger
        awaited = [*ledger.runs[ledger.learned :], *ledger.open.values(), *ledger.failed]
        cases = [inputs, *awaited, *ledger.runs[: ledger.learned]]
        points = self._base.input_map.to_unit(
            np.array([[case[name] for name in self._base.inputs] for case in cases])
        )
        spacing = [SPACING] * len(awaited) + [SPACING_ONCE_LEARNED] * ledger.learned
        return bool((np.linalg.norm(points[1:] - points[0], axis=1) >= spacing).all())

    def _train(self) -> None:
        ledger = self._ledger
        if self._job is not None and self._job.done():
            job, self._job = self._job, None
            if error := job.exception():
                logger.warning("The ensemble could not be retrained; the shots go on. %s", error)
                self._events.put({"event": "retraining_failed", "error": str(error)})
            else:
                ledger.model, ledger.learned = job.result(), self._taught
                self._save()
                self._announce_model()
        fresh = len(ledger.runs) - self._taught
        # Every model stays in the folder, for replays, so they are made in growing steps.
        is_batch = fresh >= max(REJECTS_AT_ONCE, self._taught / 2)
        if self._job is None and fresh and (is_batch or not ledger.open):
            self._taught = len(ledger.runs)
            self._job = self._trainer.submit(_extend, self._base, list(ledger.runs), self._models)

    def _announce_model(self) -> None:
        ledger = self._ledger
        logger.info("The ensemble now knows %d runs at settings it had rejected.", ledger.learned)
        model = {"model": ledger.model, "folder": str(self._models / ledger.model)}
        self._events.put({"event": "model_extended", "runs": ledger.learned, **model})

    def close(self) -> None:
        """Runs under way finish in the queue, and a resumed campaign collects them."""
        self._closing.set()
        self._thread.join()
