"""A bench-top device, and ways to wait for the link."""

import contextlib
import subprocess
import sys
import threading
import time

from adapters.link.device import Device
from adapters.protocol import Declaration, Knob, Measurement

ANY_PORT = "tcp://127.0.0.1:0"
PATIENCE_S = 60


class Bench(Device):
    """Measures y = 2x, and fires only while `ready` is set."""

    def __init__(self, max_move=None, **declared):
        knobs = {"x": Knob(low=0, high=100, unit="um", max_move=max_move)}
        self.declaration = Declaration(knobs=knobs, outcomes={"y": "MeV"}, **declared)
        self.ready = threading.Event()
        self.ready.set()
        self.entered = []
        self.fired = []
        self.x = 0.0

    def open(self, report):
        self.report = report

    def read(self):
        return Measurement(readback={"x": self.x}, context={"humidity": 0.4})

    def fire(self, shot):
        self.entered.append(shot)
        self.ready.wait(PATIENCE_S)
        if shot.withdrawn:
            return Measurement(status="withdrawn")
        self.fired.append(shot.shot_id)
        self.x = shot.setpoint["x"]
        return self.measure(shot)

    def measure(self, shot):
        return Measurement(outcomes={"y": 2 * self.x}, readback={"x": self.x})

    def close(self):
        self.ready.set()


def until(condition, step=lambda: time.sleep(0.01)):
    deadline_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline_s, "it never happened"
        step()


def gather(link, count, store=True):
    reports = []
    until(lambda: len(reports) >= count, lambda: reports.extend(link.poll(0.05)))
    if store:
        link.acknowledge(len(reports))
        link.flush()
    return reports


def statuses(reports):
    return {report.shot_id: report.status for report in reports}


@contextlib.contextmanager
def program(*arguments, **options):
    """A Python process, and the first line that it prints."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()
