"""The protocol's contract suite, for anyone's adapter. Each rule's docstring is its name."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from adapters.link import wire
from adapters.link.conversation import LinkError
from adapters.link.probe import Breach, Probe
from adapters.protocol import (
    MAX_REQUEST_BYTES,
    VERSION,
    Hello,
    Limit,
    Order,
    Query,
    Report,
    Request,
    Resume,
    Status,
)
from surrogate.errors import InputError

_FIRED = (Status.OK, Status.NO_DATA)
_SHORT_TIMEOUT_S = 0.3


@dataclass(frozen=True)
class Finding:
    rule: str
    verdict: Literal["passed", "failed", "skipped"]
    detail: str = ""


class _NotApplicable(Exception):
    pass


def _require(condition: object, breach: str) -> None:
    if not condition:
        raise Breach(breach)


def _expect(report: Report, *statuses: Status) -> None:
    got = f"{report.status} {report.message[:200]}".strip()
    _require(report.status in statuses, f"expected {' or '.join(statuses)}, got {got}")


def _expect_of(probe: Probe, order: Order, *statuses: Status) -> None:
    probe.say(probe.request(order))
    _expect(probe.result(order.shot_id), *statuses)


def _expect_refusal(probe: Probe, hello: Hello, code: str) -> None:
    answer = probe.greet(hello)
    _require(answer.type == "refusal" and answer.code == code, f"no refusal with code {code}")


def _expect_no_session(probe: Probe, request: Request) -> None:
    probe.listen(
        lambda m: m.type == "refusal" and (m.code, m.to) == ("no_session", request.session),
        "refusal with code no_session",
        lambda: probe.say(request),
    )


def _ask_about_a_new_shot(probe: Probe) -> int:
    query = Query(do="ask", shot_id=probe.new_id())
    probe.say(probe.request(query))
    probe.wait(lambda: probe.results(query.shot_id), "answer to ask", received=0, stored=0)
    return query.shot_id


def _repeated_hello(probe: Probe) -> None:
    """A repeated hello gets the same session"""
    again = probe.greet(probe.hello)
    _require(again.type == "welcome" and again.session == probe.welcome.session, "it did not")


def _heartbeats(probe: Probe) -> None:
    """Heartbeats come unasked, and the clock counts seconds"""
    since_s = probe.welcome.clock_s
    beat = probe.listen(
        lambda m: (
            m.type == "reply" and m.session == probe.welcome.session and m.clock_s > since_s + 0.2
        ),
        "heartbeat",
        lambda: None,
    )
    assert beat.type == "reply"
    _require(beat.clock_s < probe.clock_s + 2, "its clock runs fast")


def _version(probe: Probe) -> None:
    """Another version of the protocol is refused"""
    _expect_refusal(probe, probe.new_hello(protocol=VERSION + 1), "version")


def _one_owner(probe: Probe) -> None:
    """A second campaign is refused while the owner is alive"""
    probe.start(timeout_s=30)
    _expect_refusal(probe, probe.new_hello(campaign=f"{probe.hello.campaign}-rival"), "busy")


def _epochs(probe: Probe) -> None:
    """A later epoch takes over at once, and shuts the earlier one out"""
    hello, request = probe.hello, probe.request()
    _require(probe.start().session != request.session, "the session's name was used again")
    _expect_no_session(probe, request)
    _expect_refusal(probe, hello, "superseded")
    _expect_refusal(probe, probe.new_hello(epoch=probe.hello.epoch), "superseded")


def _release(probe: Probe) -> None:
    """An owner that says goodbye or falls silent gives way"""
    probe.start(timeout_s=30)
    probe.say(probe.request(goodbye=True))
    probe.start(campaign=f"{probe.hello.campaign}-rival", timeout_s=_SHORT_TIMEOUT_S)
    time.sleep(1.5 * _SHORT_TIMEOUT_S)
    probe.start()


def _malformed(probe: Probe) -> None:
    """Malformed and oversized messages do no harm"""
    session = probe.welcome.session.encode()
    with probe.another_socket() as stranger:
        for junk in (b"", b"\xff\x00", b"[]", b"{}", b'{"type": "hello"}', b"[" * 10_000):
            wire.send(stranger, [junk])
        wire.send(stranger, [b'{"type": "request", "session": "%s", "first": "x"}' % session])
        wire.send(stranger, [b" " * (MAX_REQUEST_BYTES + 1)])
        probe.linger(0.2)
    _ask_about_a_new_shot(probe)


def _unknown_shot(probe: Probe) -> None:
    """A shot that it never got is settled as withdrawn or lost"""
    _expect(probe.result(_ask_about_a_new_shot(probe)), Status.WITHDRAWN, Status.LOST)


def _numbering(probe: Probe) -> None:
    """Commands are carried out once and in order"""
    first, second = (Query(do="ask", shot_id=probe.new_id()) for _ in range(2))
    probe.say(probe.request(second, first=1))
    probe.linger(0.2)
    _require(not probe.results(second.shot_id), "a command was carried out after a gap")
    for _ in range(2):
        probe.say(probe.request(first, second, first=0))
    probe.wait(lambda: probe.confirmed >= 2 and probe.results(second.shot_id), "answer to ask")
    probe.linger(0.1)
    _require(probe.confirmed == 2, f"two commands were counted as {probe.confirmed}")


def _redelivery(probe: Probe) -> None:
    """A report is repeated until it is received, and kept until it is stored"""
    shot_id = _ask_about_a_new_shot(probe)
    probe.reports.clear()
    probe.wait(lambda: probe.results(shot_id), "repeat of a report", stored=0)
    probe.say(probe.request(stored=0))
    probe.start()
    probe.wait(lambda: probe.results(shot_id), "unstored report in the next session")
    probe.say(probe.request())
    probe.start()
    probe.linger(0.1)
    _require(not probe.results(shot_id), "a stored report came again")


def _fires_once(probe: Probe) -> None:
    """A legal order is fired, and a repeat of it is not"""
    order = probe.order()
    probe.say(request := probe.request(order))
    probe.say(request)
    started_s = time.monotonic()
    _expect(probe.result(order.shot_id, stored=0), *_FIRED)
    took_s = time.monotonic() - started_s
    probe.say(request)
    probe.say(probe.request(order, stored=0))
    until_s = time.monotonic() + 0.2 + 1.5 * took_s
    probe.wait(lambda: time.monotonic() > until_s, "heartbeat", slow=True, stored=0)
    _require(len(probe.results(order.shot_id)) == 1, "the shot has several results")


def _limits(probe: Probe) -> None:
    """A setpoint outside the limits, or with other knobs, is refused"""
    for name, knob in probe.welcome.declaration.knobs.items():
        hair = 1e-6 * (max(abs(knob.low), abs(knob.high)) or 1)
        for value in (knob.low - hair, knob.high + hair):
            _expect_of(probe, probe.order({name: value}), Status.REFUSED)
    _expect_of(probe, probe.order({"no such knob": 0}), Status.REFUSED)
    _expect_of(probe, Order(shot_id=probe.new_id(), setpoint={}), Status.REFUSED)


def _largest_move(probe: Probe) -> None:
    """A move over the largest is refused"""
    position = probe.welcome.position
    moves = [
        {name: value}
        for name, knob in probe.welcome.declaration.knobs.items()
        if knob.max_move and name in position
        for value in (position[name] + 1.2 * knob.max_move, position[name] - 1.2 * knob.max_move)
        if knob.low <= value <= knob.high
    ]
    if not moves:
        raise _NotApplicable("no knob has a largest move within its range")
    for move in moves:
        _expect_of(probe, probe.order(move), Status.REFUSED)


def _expiry(probe: Probe) -> None:
    """An expired order is withdrawn"""
    _expect_of(probe, probe.order(expires_s=probe.clock_s - 1), Status.WITHDRAWN)


def _staleness(probe: Probe) -> None:
    """An order from a loop that has fallen silent is withdrawn"""
    probe.start(timeout_s=_SHORT_TIMEOUT_S)
    held_up = probe.request(order := probe.order())
    time.sleep(1.5 * _SHORT_TIMEOUT_S)
    probe.say(held_up)
    _expect(probe.result(order.shot_id), Status.WITHDRAWN)


def _withdrawal(probe: Probe) -> None:
    """A queued shot can be withdrawn"""
    order = probe.order()
    probe.say(probe.request(order, Query(do="withdraw", shot_id=order.shot_id)))
    _expect(probe.result(order.shot_id), Status.WITHDRAWN)


def _halting(probe: Probe) -> None:
    """A critical limit empties the queue, and nothing fires until resume"""
    declaration = probe.welcome.declaration
    if not declaration.outcomes:
        raise _NotApplicable("it declares no outcome")
    probe.start(critical=dict.fromkeys(declaration.outcomes, Limit(low=1e300)))
    queues = declaration.slots == 1 < declaration.window
    orders = [probe.order() for _ in range(2 if queues else 1)]
    probe.say(probe.request(*orders))
    tripping = probe.result(orders[0].shot_id)
    if any(report.halt and report.kind != "result" for report in probe.reports):
        raise _NotApplicable("a shot that nobody asked for tripped the limit first")
    if tripping.status == Status.NO_DATA:
        raise _NotApplicable("the shot gave no data")
    _require(tripping.halt, "the result that broke the limit has no halt")
    if queues:
        _expect(probe.result(orders[1].shot_id), Status.WITHDRAWN)
    _expect_of(probe, probe.order(), Status.WITHDRAWN)
    probe.say(probe.request(Resume()))
    _expect_of(probe, probe.order(), *_FIRED)


_Rule = Callable[[Probe], None]
_WITHOUT_ORDERS: tuple[_Rule, ...] = (
    *(_repeated_hello, _heartbeats, _version, _one_owner, _epochs, _release),
    *(_malformed, _unknown_shot, _numbering, _redelivery),
)
# The rules whose breach only fires a legal shot come first, and any breach ends the orders.
_WITH_ORDERS: tuple[_Rule, ...] = (
    *(_fires_once, _expiry, _staleness, _withdrawal, _halting),
    *(_largest_move, _limits),
)


def check_adapter(
    address: str,
    keys: Path | str | None = None,
    fire: bool = False,
    setpoint: Mapping[str, float] | None = None,
    shot_timeout_s: float = 120.0,
) -> list[Finding]:
    """Test an adapter against the protocol. No order is sent unless `fire` is true.

    Three shots are then fired at `setpoint`, which defaults to where the knobs are.
    """
    with contextlib.closing(Probe(address, keys, shot_timeout_s)) as probe:
        try:
            welcome = probe.start()
        except Breach as breach:
            cure = "Start it, stop any campaign on it, and check the address and the keys."
            raise LinkError(f"The adapter at {probe.address}: {breach}. {cure}") from None
        try:
            if fire:
                _aim(probe, setpoint or {})
            findings = [_judge(rule, probe) for rule in _WITHOUT_ORDERS]
            for rule in _WITH_ORDERS:
                if fire and all(finding.verdict != "failed" for finding in findings):
                    findings.append(_judge(rule, probe))
                else:
                    why = "an earlier rule failed" if fire else "it needs permission to fire"
                    findings.append(Finding(rule.__doc__ or "", "skipped", why))
        finally:
            probe.say(probe.request(goodbye=True))
    knobs = ", ".join(welcome.declaration.knobs)
    return [Finding("It welcomes a campaign with a valid declaration", "passed", knobs), *findings]


def _aim(probe: Probe, wanted: Mapping[str, float]) -> None:
    declaration, position = probe.welcome.declaration, probe.welcome.position
    here = {
        name: min(max(position[name], knob.low), knob.high)
        for name, knob in declaration.knobs.items()
        if name in position
    }
    probe.setpoint = here | dict(wanted)
    if objection := declaration.objection(probe.setpoint, position):
        raise InputError(f"Say where to fire, with --at name=value,...: {objection}.")


def _judge(rule: _Rule, probe: Probe) -> Finding:
    name = rule.__doc__ or ""
    try:
        probe.start()
        rule(probe)
    except Breach as breach:
        return Finding(name, "failed", str(breach))
    except _NotApplicable as reason:
        return Finding(name, "skipped", str(reason))
    probe.say(probe.request())
    return Finding(name, "passed")
