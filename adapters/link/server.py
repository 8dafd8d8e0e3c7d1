"""The adapter's end of the link: sockets, threads and the journal around the state machine."""

import logging
import math
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import zmq
from pydantic import ValidationError
from pydantic_core import to_json

from adapters.link import wire
from adapters.link.address import DEFAULT_ADDRESS, checked_address
from adapters.link.device import Device, FunctionDevice, Shot, ShotFunction
from adapters.link.journal import Journal
from adapters.link.machine import Machine
from adapters.link.memory import MAX_TEXT, Entry
from adapters.link.security import Doorkeeper, Keys, new_socket
from adapters.protocol import (
    HEARTBEAT_S,
    MAX_REQUEST_BYTES,
    Measurement,
    ProtocolError,
    Status,
    decode_for_adapter,
    encode,
    first_fault,
)
from surrogate.errors import InputError

DEFAULT_JOURNAL = Path("adapter-journal")
SYNC_S = 0.5
GRACE_S = 5.0  # for a shot that is under way when the server closes
logger = logging.getLogger(__name__)
_READABLE = int(zmq.POLLIN)


class Server:
    """Serves a device from background threads, inside a `with` block.

    One thread owns the socket and sends heartbeats however slow a shot is; one fires each slot's
    shots; one syncs the journal. A single lock guards the state machine and the journal's writes.
    """

    def __init__(
        self,
        device: Device,
        address: str = DEFAULT_ADDRESS,
        journal: Path | str = DEFAULT_JOURNAL,
        keys: Path | str | None = None,
    ) -> None:
        self._device = device
        self._folder = Path(journal)
        self._keys = None if keys is None else Keys.load(keys)
        self.address = checked_address(address, encrypted=keys is not None)
        self.complaints = wire.Complaints()
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._failure: BaseException | None = None
        self._closed = threading.Event()
        self._workers: list[threading.Thread] = []
        self._rung = False
        self._owner = b""
        self._read_s = -math.inf
        self._read_error = ""

    def __enter__(self) -> Self:
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        journal = None
        try:
            self._bind()
            self._journal = journal = Journal(self._folder)
            self._machine = Machine(
                self._device.declaration, journal.memory, self._persist, secrets.token_hex(8)
            )
            self._device.open(self._volunteer)
        except BaseException:
            self._closed.set()
            self._context.destroy(linger=0)
            if journal:
                journal.close()
            raise
        self._services = [self._start(self._talk), self._start(self._sync)]
        return self

    def _bind(self) -> None:
        self._socket = new_socket(self._context, zmq.ROUTER, self.address, MAX_REQUEST_BYTES)
        self._doorkeeper = Doorkeeper(self._socket, self._keys) if self._keys else None
        try:
            self._socket.bind(self.address)
        except zmq.ZMQError as error:
            cure = "Stop what is using it, or give another address of this computer."
            raise InputError(f"Cannot serve at {self.address}: {error.strerror}. {cure}") from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._bell, self._bell_pull = (self._context.socket(zmq.PAIR) for _ in range(2))
        self._bell.bind("inproc://bell")
        self._bell_pull.connect("inproc://bell")

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.stopping.set()
            self._machine.stand_down("the adapter is stopping")
            self._work.notify_all()
        try:
            if not self._device.declaration.repeatable:
                deadline_s = time.monotonic() + GRACE_S
                for worker in self._workers:
                    worker.join(deadline_s - time.monotonic())
            self._device.close()
        finally:
            with self._lock:
                self._ring()
                self._closed.set()
            for service in self._services:
                service.join()
            self._context.destroy(linger=200)
            self._journal.close()
        if self._failure:
            raise self._failure

    def _start(self, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except BaseException as error:
                self._fail(error)

        thread = threading.Thread(target=guarded, name=f"adapter{job.__name__}", daemon=True)
        thread.start()
        return thread

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stopping.set()

    def _persist(self, entry: Entry) -> None:
        if self._failure is None:
            try:
                self._journal.write(entry)
            except OSError as error:
                cause = f"{self._folder}: the journal cannot be written ({error.strerror})"
                self._fail(OSError(f"{cause}, so nothing more was fired. Free some space."))

    def _sync(self) -> None:
        while not self._closed.wait(SYNC_S):
            self._journal.sync()

    def _ring(self) -> None:
        """Wake the socket's thread, once for any number of reports. The caller holds the lock."""
        if not self._rung:
            self._rung = True
            self._bell_pull.send(b"")

    def _talk(self) -> None:
        watched = [(self._socket, _READABLE), (self._bell, _READABLE)]
        if self._doorkeeper:
            watched.append((self._doorkeeper.socket, _READABLE))
        last_round = False
        while not last_round:
            ready = dict(zmq.zmq_poll(watched, round(HEARTBEAT_S * 250)))
            last_round = self._closed.is_set() or self._failure is not None
            if self._doorkeeper and self._doorkeeper.socket in ready:
                self._doorkeeper.answer()
            if self._socket in ready and not last_round:
                for peer, *frames in wire.waiting_messages(self._socket):
                    self._receive(peer, frames)
            if self._bell in ready:
                self._bell.recv()
            with self._lock:
                self._rung &= self._bell not in ready
                self._call_workers()
                replies = self._machine.replies(time.monotonic())
            for reply in replies:
                wire.send(self._socket, [self._owner, *encode(reply)])
            if time.monotonic() > self._read_s + HEARTBEAT_S:
                self._locate()

    def _receive(self, peer: bytes, frames: list[bytes]) -> None:
        try:
            message = decode_for_adapter(frames)
        except ProtocolError as error:
            self.complaints.add(error)
            return
        if message.type == "hello" and time.monotonic() > self._read_s + 0.02:
            self._locate()
        with self._lock:
            if message.type == "hello":
                answer = self._machine.greet(message, time.monotonic())
            elif refusal := self._machine.obey(message, time.monotonic()):
                answer = refusal
            else:
                self._owner = peer
                return
        if answer.type == "welcome":
            self._owner = peer
        wire.send(self._socket, [peer, *encode(answer)])

    def _locate(self) -> None:
        # Only this thread adds shots, so a machine found idle stays idle during the reading.
        with self._lock:
            idle = not self._machine.waiting and not self._machine.running
        if idle and not self.stopping.is_set():
            measurement = self._read()
            with self._lock:
                self._machine.locate(measurement)
        self._read_s = time.monotonic()

    def _read(self) -> Measurement:
        try:
            return self._device.read()
        except Exception as error:
            if (cause := repr(error)) != self._read_error:
                self._read_error = cause
                logger.warning("The device could not be read: %s", cause)
            return Measurement()

    def _call_workers(self) -> None:
        machine = self._machine
        wanted = min(machine.waiting + len(machine.running), machine.declaration.slots)
        while len(self._workers) < wanted and not self.stopping.is_set():
            self._workers.append(self._start(self._fire_shots))
        if wanted > len(machine.running):
            self._work.notify(wanted - len(machine.running))

    def _fire_shots(self) -> None:
        machine, repeatable = self._machine, self._device.declaration.repeatable
        while True:
            with self._lock:
                shot = None
                while not self.stopping.is_set() and shot is None:
                    waiting = machine.waiting
                    if (shot := machine.begin(time.monotonic())) is None:
                        if waiting:  # they were refused or had expired
                            self._ring()
                        self._work.wait()
                if shot is None or self._failure:  # a shot that is not in the journal never fires
                    return
            measurement = self._fire(shot)
            with self._lock:
                cut_short = repeatable and self.stopping.is_set()
                if self._closed.is_set() or (cut_short and measurement.status != Status.OK):
                    return
                machine.finish(shot, measurement)
                self._ring()

    def _fire(self, shot: Shot) -> Measurement:
        try:
            measurement = _bounded(self._device.fire(shot))
        except Exception as error:
            text = first_fault(error) if isinstance(error, ValidationError) else str(error)
            message = f"{type(error).__name__}: {text}"
            if not self.stopping.is_set():
                logger.warning("Shot %d failed. %s", shot.shot_id, message)
            measurement = _bounded(Measurement(status=Status.FAULT, message=message))
        if measurement.status not in (Status.OK, Status.NO_DATA) and not measurement.readback:
            measurement.readback = self._read().readback  # the move may have stopped half-way
        return measurement

    def _volunteer(self, kind: Literal["unasked", "update"], measurement: Measurement) -> None:
        if kind == "update" and measurement.facility_shot is None:
            raise InputError("An update needs facility_shot, the number of the shot it belongs to.")
        measurement = _bounded(measurement)
        with self._lock:
            if not self._closed.is_set():
                self._machine.volunteer(kind, measurement)
                self._ring()


def _bounded(measurement: Measurement) -> Measurement:
    """A checked, time-stamped copy that fits a message, whatever the device did to its own."""
    copy = Measurement.model_validate(measurement.__dict__)
    if copy.time_s is None:
        copy.time_s = time.time()
    if copy.message:
        copy.message = copy.message[-MAX_TEXT:].encode(errors="replace").decode()
    if copy.details and len(to_json(copy.details)) > MAX_TEXT:
        copy.details = {"dropped": f"the details were over {MAX_TEXT} bytes"}
    return copy


def serve(
    device: Device | ShotFunction,
    address: str = DEFAULT_ADDRESS,
    journal: Path | str = DEFAULT_JOURNAL,
    keys: Path | str | None = None,
    ready: Callable[[str], object] | None = None,
    **declared: Any,
) -> None:
    """Serve a device, or a function from a setpoint to outcomes, until Ctrl-C or SIGTERM.

    A function needs `knobs`, each a (low, high) pair or a Knob, and may give any other field of a
    Declaration, and `read`, which returns where the knobs are. `ready` is called with the address
    once it is bound; port 0 picks a free port.
    """
    if not isinstance(device, Device):
        device = FunctionDevice(device, **declared)
    elif declared:
        raise InputError("A Device brings its own declaration: give knobs only with a function.")
    server = Server(device, address, journal, keys)
    in_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main else None
    try:
        with server:
            if ready:
                ready(server.address)
            else:
                print(f"Serving at {server.address}. Ctrl-C stops.", file=sys.stderr)
            while not server.stopping.is_set():
                time.sleep(0.1)  # unlike a wait, Ctrl-C ends this on Windows too
    except KeyboardInterrupt:
        pass
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)
