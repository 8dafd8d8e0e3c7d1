"""A whole loopctl adapter on pyzmq alone, following docs/protocol.md.

    python minimal_adapter.py [PORT]
    loopctl check tcp://127.0.0.1:5555 --fire

Put your machine in KNOBS, OUTCOMES and fire(). This adapter keeps nothing on disk: after its own
restart it fires nothing twice, but reports the shots that were open as lost.
"""

import json
import math
import random
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import zmq

KNOBS = {"focus_um": {"low": -100, "high": 100, "unit": "um", "max_move": 50}}
OUTCOMES = {"e_max_mev": "MeV"}
START = {"focus_um": 0.0}  # read this from the machine
WINDOW = 2


def fire(setpoint):
    """Move, fire once, and return the fields of a report. It may take as long as it needs."""
    e_max_mev = 10 * math.exp(-(((setpoint["focus_um"] - 20) / 40) ** 2)) * random.gauss(1, 0.1)
    return {"status": "ok", "outcomes": {"e_max_mev": e_max_mev}, "readback": setpoint}


class Campaign:
    """What outlasts a session."""

    def __init__(self):
        self.epoch, self.link = -1, None
        self.highest = -1  # shot id
        self.unstored = []  # reports


class Session:
    def __init__(self, hello, campaign, peer):
        self.name = uuid.uuid4().hex
        self.hello, self.campaign, self.peer = hello, campaign, peer
        self.heard = self.progressed = self.spoke = time.monotonic()
        self.commands = 0  # carried out
        self.sent = self.received = self.stored = 0  # reports
        self.queue = []
        self.halted = False

    def silent(self):
        return time.monotonic() - self.heard > self.hello["timeout_s"]

    def settle(self, shot_id, status):
        self.campaign.unstored.append({"kind": "result", "shot_id": shot_id, "status": status})

    def empty_queue(self):
        while self.queue:
            self.settle(self.queue.pop(0)["shot_id"], "withdrawn")


class Adapter:
    def __init__(self, socket):
        self.socket = socket
        self.campaigns = {}
        self.session = None
        self.position = dict(START)
        self.worker = ThreadPoolExecutor(1)  # so that heartbeats go on during a shot
        self.running = None  # (campaign, shot id, future)

    def send(self, peer, **message):
        self.socket.send_multipart([peer, json.dumps(message).encode()])

    def on_hello(self, peer, hello):
        link, old = hello["link"], self.session
        if hello["protocol"] != 1:
            return self.send(peer, type="refusal", code="version", to=link)
        if not old or old.hello["link"] != link:
            campaign = self.campaigns.setdefault(hello["campaign"], Campaign())
            if hello["epoch"] <= campaign.epoch and link != campaign.link:
                return self.send(peer, type="refusal", code="superseded", to=link)
            if old and old.campaign is not campaign and not old.silent():
                return self.send(peer, type="refusal", code="busy", to=link)
            if old:
                old.empty_queue()
            campaign.epoch, campaign.link = hello["epoch"], link
            hello["timeout_s"] = float(hello["timeout_s"])
            self.session = Session(hello, campaign, peer)
        return self.send(
            peer,
            type="welcome",
            protocol=1,
            link=link,
            session=self.session.name,
            clock_s=time.monotonic(),
            declaration={"knobs": KNOBS, "outcomes": OUTCOMES, "window": WINDOW},
            position=self.position,
        )

    def on_request(self, peer, request):
        session, now = self.session, time.monotonic()
        if not session or request["session"] != session.name:
            self.send(peer, type="refusal", code="no_session", to=request["session"])
            return
        if session.silent():
            session.empty_queue()
        session.peer = peer
        session.heard = max(session.heard, min(request["clock_s"], now))
        if request["received"] > session.received:
            session.received, session.progressed = request["received"], now
            session.sent = max(session.sent, session.received)
        elif now - session.progressed > 0.2:
            session.sent = session.received  # send the rest again
        if request["stored"] > session.stored:
            del session.campaign.unstored[: request["stored"] - session.stored]
            session.stored = request["stored"]
        for number, command in enumerate(request["commands"], request["first"]):
            if number == session.commands:
                session.commands += 1
                self.carry_out(session, command)
        if request["goodbye"]:
            session.empty_queue()
            self.session = None

    def carry_out(self, session, command):
        if command["do"] == "resume":
            session.halted = False
            return
        campaign, shot_id = session.campaign, command["shot_id"]
        queued = [order for order in session.queue if order["shot_id"] == shot_id]
        running = self.running is not None and self.running[:2] == (campaign, shot_id)
        answered = any(report["shot_id"] == shot_id for report in campaign.unstored)
        used, campaign.highest = shot_id <= campaign.highest, max(shot_id, campaign.highest)
        if command["do"] == "withdraw" and queued:
            session.queue.remove(queued[0])
            session.settle(shot_id, "withdrawn")
        elif queued or running or answered:
            pass  # its result will come
        elif command["do"] != "fire":
            session.settle(shot_id, "lost")
        elif session.halted:
            session.settle(shot_id, "withdrawn")
        elif used or len(session.queue) + bool(self.running) >= WINDOW:
            session.settle(shot_id, "refused")
        else:
            session.queue.append(command)

    def is_legal(self, setpoint):
        return setpoint.keys() == KNOBS.keys() and all(
            knob["low"] <= setpoint[name] <= knob["high"]
            and abs(setpoint[name] - self.position[name]) <= knob["max_move"] * (1 + 1e-9)
            for name, knob in KNOBS.items()
        )

    def begin_shot(self, session):
        if session.silent():
            session.empty_queue()
        while session.queue and not self.running:
            order = session.queue.pop(0)
            if time.monotonic() > order.get("expires_s", math.inf):
                session.settle(order["shot_id"], "withdrawn")
            elif not self.is_legal(order["setpoint"]):
                session.settle(order["shot_id"], "refused")
            else:
                self.position = order["setpoint"]
                future = self.worker.submit(fire, order["setpoint"])
                self.running = (session.campaign, order["shot_id"], future)

    def finish_shot(self):
        (campaign, shot_id, future), self.running = self.running, None
        error = future.exception()
        report = {"status": "fault", "message": str(error)} if error else future.result()
        report |= {"kind": "result", "shot_id": shot_id}
        campaign.unstored.append(report)
        session = self.session
        if session and session.campaign is campaign:
            if report["status"] in ("interlock", "out_of_targets"):
                report["halt"] = report["status"]
            for name, value in (report.get("context", {}) | report.get("outcomes", {})).items():
                limit = session.hello["critical"].get(name, {})
                low, high = limit.get("low", -math.inf), limit.get("high", math.inf)
                if value is not None and (value < low or value > high):
                    report["halt"] = f"{name} = {value} is past its critical limit"
            if "halt" in report:
                session.halted = True
                session.empty_queue()

    def reply(self, session):
        now = time.monotonic()
        reports = session.campaign.unstored[session.sent - session.stored :][:256]
        if reports or now - session.spoke > 0.25:
            self.send(
                session.peer,
                type="reply",
                session=session.name,
                clock_s=now,
                received=session.commands,
                first=session.sent,
                reports=reports,
                position=self.position,
            )
            if session.sent == session.received:
                session.progressed = now
            session.sent += len(reports)
            session.spoke = now

    def run(self):
        while True:
            if self.socket.poll(1 if self.running else 50):
                peer, text, *_ = self.socket.recv_multipart()
                try:
                    message = json.loads(text)
                    handler = {"hello": self.on_hello, "request": self.on_request}[message["type"]]
                    handler(peer, message)
                except (ValueError, KeyError, TypeError, RecursionError):
                    pass  # malformed
            if self.running and self.running[2].done():
                self.finish_shot()
            if self.session:
                self.begin_shot(self.session)
                self.reply(self.session)


if __name__ == "__main__":
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger, router.maxmsgsize = 0, 1 << 20
        router.bind(f"tcp://127.0.0.1:{sys.argv[1] if len(sys.argv) > 1 else 5555}")
        print(router.last_endpoint.decode(), flush=True)
        Adapter(router).run()
