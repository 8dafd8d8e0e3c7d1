"""A real adapter, link and record around a random search, which needs no planner process."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from adapters.link.device import FunctionDevice
from adapters.link.server import Server
from loopctl import Campaign, InputError
from loopctl.campaign import run
from loopctl.campaign.search import Search
from loopctl.problem import Decision, Estimate, Recommendation
from loopctl.record.reader import Record

TABLES = {
    "knobs": {"x": {"min": 0, "max": 100, "unit": "um"}},
    "outcomes": {"y": {}},
    "goals": [{"maximize": "y"}],
    "stop": {"shots": 20},
}


class RandomSearch(Search):
    def __init__(self, file, record):
        super().__init__(file, record)
        self.chooser = self
        self.seen = {}
        self.positions = []

    def begin(self, known):
        for seen in known:
            self.observe(seen)

    def propose(self, shot_id, context=None, constants=None):
        if constants is not None:
            return super().propose(shot_id, context, constants)
        x = np.random.default_rng(shot_id).uniform(*self._file.knobs["x"].bounds)
        return Decision({"x": x}, {})

    def observe(self, seen):
        self.seen[-seen.shot_id if seen.earlier else seen.shot_id] = seen

    def move_to(self, position):
        self.positions.append(position)

    def best(self):
        values = [seen.outcomes["y"] for seen in self.seen.values() if not seen.failed]
        if not values:
            return None
        return Recommendation({"x": 0}, {"y": Estimate(max(values), max(values) - 1, 1e9)}, {})

    def step(self): ...
    def finish(self): ...
    def close(self): ...
    def withdraw(self, shot_id): ...


def _stop(campaign, running):
    with suppress(InputError):  # it may be ending by itself
        if not running.done():
            campaign.stop()


class Lab:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.fired, self.searches = [], []

    def serve(self, function=lambda setpoint: {"y": setpoint["x"]}, **declared):
        def logged(setpoint):
            self.fired.append(setpoint)
            return function(setpoint)

        device = FunctionDevice(logged, **{"knobs": {"x": (0, 100, "um")}} | declared)
        device.open = lambda report: setattr(self, "report", report)
        server = Server(device, "tcp://127.0.0.1:0", self.folder / "journal")
        self.address = self._stack.enter_context(server).address

    def campaign(self, name="scan", **tables):
        path = self.folder / f"{name}.toml"
        path.unlink(missing_ok=True)
        return Campaign.init(path, TABLES | {"adapter": {"address": self.address}} | tables)

    def start(self, campaign, **options):
        pool = self._stack.enter_context(ThreadPoolExecutor(1))
        running = pool.submit(campaign.run, **options)
        self._stack.callback(_stop, campaign, running)
        return running

    def wait_for(self, campaign, condition):
        deadline = time.monotonic() + 180
        while time.monotonic() < deadline:
            with suppress(InputError):
                if "shots" in (status := campaign.status()) and condition(status):
                    return status
            time.sleep(0.02)
        pytest.fail(f"never got there: {campaign.status()}")

    def events(self, campaign):
        with Record(campaign.folder) as record:
            return [entry.body["name"] for entry in record.entries("event")]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    with ExitStack() as stack:
        lab = Lab(tmp_path, stack)

        def search(file, record):
            lab.searches.append(RandomSearch(file, record))
            return lab.searches[-1]

        monkeypatch.setattr(run, "_search", search)
        yield lab
