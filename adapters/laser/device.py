"""The virtual laser behind the link: its trigger clock, its stages and its own shot log."""

import json
import math
import threading
import time
from pathlib import Path

from adapters.laser.settings import LaserSettings
from adapters.laser.virtual import DETECTOR_FLOOR_MEV, KNOBS, VirtualLaser
from adapters.link.device import Device, Shot
from adapters.protocol import Declaration, Knob, Measurement, Status

# Orders for this long wait at the laser: enough to ride out a slow commit, yet soon replaced.
_QUEUED_S = 0.064
_UNPACED_WINDOW = 32


class LaserDevice(Device):
    """Fires on a fixed trigger clock. A shot's `facility_shot` is its trigger's number.

    `shot_log` gets a line of JSON for each shot just before it fires, whatever the link does.
    """

    def __init__(self, settings: LaserSettings, shot_log: Path | None = None) -> None:
        self._settings = settings
        self._laser = VirtualLaser(**settings.model_dump(exclude={"rate_hz", "travel_s"}))
        self._shot_log = shot_log.open("ab", buffering=0) if shot_log else None
        self._closed = threading.Event()
        self._position: dict[str, float] = {}
        self._trigger = 0
        self._utc_offset_s = time.time() - time.monotonic()
        rate_hz = settings.rate_hz
        self.declaration = Declaration(
            name="virtual laser",
            knobs={name: Knob(**stage._asdict()) for name, stage in KNOBS.items()},
            outcomes={"e_max_mev": "MeV", "n_protons": ""},
            energy_mev=self._laser.energy_mev if settings.spectrum_bins else None,
            window=min(math.ceil(rate_hz * _QUEUED_S), 1024) if rate_hz else _UNPACED_WINDOW,
            rate_hz=rate_hz or None,
        )

    def fire(self, shot: Shot) -> Measurement:
        self._move(shot.setpoint)
        trigger = self._await_trigger(shot) if self._settings.rate_hz else None
        if shot.withdrawn or self._closed.is_set():
            return Measurement(status=Status.WITHDRAWN)
        if self._shot_log:
            line = {"campaign": shot.campaign, "shot_id": shot.shot_id, "setpoint": shot.setpoint}
            self._shot_log.write(json.dumps(line).encode() + b"\n")
        outcomes = self._laser.fire(shot.setpoint, shot.shot_id)
        return Measurement(
            spectrum=outcomes.pop("spectrum", None),
            outcomes=outcomes,
            readback=shot.setpoint,
            undetected=("e_max_mev",) if outcomes["e_max_mev"] <= DETECTOR_FLOOR_MEV else (),
            facility_shot=trigger,
            time_s=time.time(),
        )

    def read(self) -> Measurement:
        return Measurement(readback=self._position)

    def close(self) -> None:
        self._closed.set()
        if self._shot_log:
            self._shot_log.close()

    def _move(self, setpoint: dict[str, float]) -> None:
        if self._settings.travel_s and self._position:
            share = max(
                abs(setpoint[name] - self._position[name]) / (stage.high - stage.low)
                for name, stage in KNOBS.items()
            )
            self._closed.wait(share * self._settings.travel_s)
        self._position = setpoint

    def _await_trigger(self, shot: Shot) -> int:
        """Wait for the first free trigger after the order arrived and the stages settled.

        A real trigger is hardware, so one that passes while this thread merely waits for the
        processor still counts. One that passes with no order waiting is missed.
        """
        rate_hz = self._settings.rate_hz
        ready_s = time.monotonic() if self._settings.travel_s else shot.arrived_s
        self._trigger = max(self._trigger + 1, math.ceil((ready_s + self._utc_offset_s) * rate_hz))
        wait_s = self._trigger / rate_hz - self._utc_offset_s - time.monotonic()
        if wait_s > 0:
            self._closed.wait(wait_s)
        return self._trigger
