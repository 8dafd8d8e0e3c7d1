"""A stand-in for a user's code, whose input `mode` makes it misbehave."""

import sys
import time

import psutil

from adapters.pic.queue.settings import QueueSettings
from adapters.pic.queue.task import Task

GOOD, CRASH, HANG, NAN, WAIT, SILENT = range(6)

PROGRAM = """
import os, pathlib, sys, time
here = pathlib.Path(__file__).parent
deck = dict(line.split(" = ") for line in open(input()).read().splitlines())
x, mode = float(deck["x"]), int(deck["mode"])
with open(here / "starts.txt", "a") as starts:
    print(os.getpid(), file=starts)
print("step 1 of the toy code", flush=True)
if mode == 1:
    sys.exit("Segmentation fault in the pusher")
while mode == 2 or (mode == 4 and not (here / "go").exists()):
    time.sleep(0.02)
if mode != 5:
    open("out.csv", "w").write(f"y,twice_seed\\n{'nan' if mode == 3 else x * x!r},{2 * int(deck['seed'])}\\n".replace("'", ""))
"""  # noqa: E501


def write_queue_file(folder, top="", code=""):
    (folder / "toy.py").write_text(PROGRAM)
    (folder / "input.deck").write_text("x = {{x}}\nmode = {{ mode }}\nseed = {{seed}}\n")
    path = folder / "queue.toml"
    path.write_text(
        f"{top}\n[code]\ndecks = ['input.deck']\n"
        f"command = ['{sys.executable}', '-S', '{{{{here}}}}/toy.py']\nstdin = 'input.deck'\n"
        f"table = 'out.csv'\noutcomes = ['y', 'twice_seed']\n{code}\n"
        "[inputs]\nx = [-5, 5]\nmode = [0, 5]\n"
    )
    return path


def task(folder, x, mode=GOOD, code=""):
    backend = QueueSettings.load(write_queue_file(folder, code=code)).code
    inputs = {"x": x, "mode": mode}
    return Task(name="shot-1", backend=backend, inputs=inputs, seed=7, runs=folder / "runs")


def starts(folder):
    """The process id of each start of the program."""
    path = folder / "starts.txt"
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
