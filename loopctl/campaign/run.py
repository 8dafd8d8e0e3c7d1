"""Starting or resuming a campaign: own the folder, check everything, then enter the shot loop."""

import gc
import logging
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

from adapters.link.client import Link
from adapters.processes import spare_a_core
from adapters.settings import read_toml
from loopctl.campaign import control
from loopctl.campaign.assembly import Assembly
from loopctl.campaign.file import CampaignFile
from loopctl.campaign.history import (
    check_continues,
    check_same_solver,
    import_warm_start,
    spectra_reinterpreted,
)
from loopctl.campaign.local_adapter import LocalAdapter
from loopctl.campaign.loop import ShotLoop, Watcher
from loopctl.campaign.observations import observations_before
from loopctl.campaign.progress import Progress
from loopctl.campaign.search import Search
from loopctl.campaign.supervisor import Approve, Supervisor
from loopctl.record.writer import RecordWriter
from surrogate.errors import InputError

logger = logging.getLogger(__name__)

_PACKAGES = ("loopctl", "numpy", "scipy", "numba", "torch", "gpytorch", "botorch", "pyzmq")
_FAST_HZ = 500


def run_campaign(
    file: CampaignFile,
    source: Path,
    folder: Path,
    approve: Approve | None = None,
    watcher: Watcher | None = None,
) -> None:
    """Run until a stopping rule is met, or someone stops it. `source` is the file's path."""
    if file.safety.supervised and approve is None:
        raise InputError(
            "safety.supervised: pass run() an `approve` function, to ask the operator."
        )
    _, text = read_toml(source)
    with ExitStack() as stack:
        stack.enter_context(control.ownership(folder))
        record = stack.enter_context(RecordWriter(folder))
        check_continues(file, record)
        if reason := _stored_progress(record).reason_to_finish(file):
            logger.info("Nothing will be fired: %s. Raise [stop] or --shots to go on.", reason)
            # A real adapter may hold late reports. With none, a new fit would only move the answer.
            if file.adapter.laser and _finished_as(file, record):
                return
        progress = _next_epoch(file, record)
        stack.enter_context(_failure_recorded(record))
        local = None if file.adapter.address else LocalAdapter(file.adapter, folder)
        watchers = [watcher] if watcher else []
        if local:
            watchers.append(stack.enter_context(local).watch)
        search = stack.enter_context(closing(_search(file, record)))
        _begin(search, file, text, progress, record)
        # Last, since from here on the adapter must hear from the loop every few seconds.
        address = local.address() if local else str(file.adapter.address)
        keys, limits = file.adapter.keys, file.critical_limits
        link = stack.enter_context(
            Link(address, progress.campaign_id, progress.epoch, keys, limits)
        )
        if not local:
            logger.info("Connecting to the adapter at %s.", link.address)
        assembly = Assembly(record)
        adapter = link.connect(assembly.open, record.report_ids())
        try:
            file.require_fit(adapter)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        check_same_solver(adapter, record)
        search.meet(adapter)
        assembly.skip_to(link.next_shot_id)
        declared = adapter.model_dump(mode="json", exclude={"energy_mev"})
        record.add_event("connected", f"Connected to {adapter.name}.", adapter=declared)
        supervisor = Supervisor(approve) if approve else None
        loop = ShotLoop(
            file, progress, record, assembly, search, link, adapter, supervisor, watchers
        )
        # Else the scheduler gives the planner a core, and the loop shares with the laser.
        if local and (adapter.rate_hz or 0) >= _FAST_HZ and search.spare_a_core():
            spare_a_core(local.pid)
        # A full collection of the libraries' objects takes 130 ms, and would miss triggers.
        gc.freeze()
        stack.callback(gc.unfreeze)
        with _signals_interrupt(loop):
            loop.run()


def _search(file: CampaignFile, record: RecordWriter) -> Search:
    if file.learn:
        from loopctl.campaign.learning import Learning

        return Learning(file, record)
    from loopctl.campaign.optimising import Optimising

    return Optimising(file, record)


def _stored_progress(record: RecordWriter) -> Progress:
    stored = record.summary()
    return Progress(**{f.name: stored[f.name] for f in fields(Progress) if f.name in stored})


def _finished_as(file: CampaignFile, record: RecordWriter) -> bool:
    """Whether the last run had these very settings, and came to its end."""
    start, finished = record.last("start"), record.summary().get("state") == "finished"
    return bool(start and finished and start.body["settings"] == file.model_dump(mode="json"))


def _next_epoch(file: CampaignFile, record: RecordWriter) -> Progress:
    """Claim a new epoch, on disk before the adapter hears of it."""
    progress = _stored_progress(record)
    progress.epoch += 1
    progress.state, progress.reason = "starting", ""
    progress.budget_shots, progress.units = file.stop.shots, file.units
    record.commit(vars(progress))
    return progress


def _begin(
    search: Search, file: CampaignFile, text: str, progress: Progress, record: RecordWriter
) -> None:
    import_warm_start(file, record, search)
    spectra = search.needs_spectra or spectra_reinterpreted(file, record)
    start = {
        "epoch": progress.epoch,
        "file": text,
        "settings": file.model_dump(mode="json"),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "model_hash": search.model_hash,
        "spectra": spectra,
    }
    search.begin(observations_before(record, record.add("start", start), file, spectra))


@contextmanager
def _failure_recorded(record: RecordWriter) -> Iterator[None]:
    """Say in the record why a run broke off. The adapter still holds any result not yet saved."""
    try:
        yield
    except BaseException as error:
        state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        reason = str(error) or type(error).__name__
        with suppress(OSError):
            record.discard()
            record.add_event(state, reason)
            record.commit(record.summary() | {"state": state, "reason": reason})
        raise


@contextmanager
def _signals_interrupt(loop: ShotLoop) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda *_: loop.interrupt())
                restore.callback(signal.signal, number, previous)
        yield
