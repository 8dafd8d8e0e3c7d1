"""Both ends' state machines, over a network that does its worst, with either end dying at will.

The judge is a list of what the laser fired, which neither end can see.
"""

import itertools
from collections import Counter
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.link.conversation import Conversation
from adapters.link.machine import Machine
from adapters.link.memory import Entry, Memory
from adapters.protocol import (
    NEVER_FIRED,
    Declaration,
    Hello,
    Knob,
    Limit,
    Measurement,
    decode_for_adapter,
    decode_for_loop,
    encode,
)

TIMEOUT_S = 5.0
DECLARATION = Declaration(knobs={"x": Knob(low=0, high=10, max_move=3)}, window=4)


class World:
    def __init__(self):
        self.now_s = 0.0
        self.names = map(str, itertools.count())
        self.to_adapter, self.to_loop = [], []
        self.intents, self.expiries_s, self.record, self.extras = {}, {}, {}, []
        self.fired, self.stage = [], 5.0
        self.measured = {}  # results that the present journal has seen
        self.volunteered = []
        self.epoch, self.sent_s = 0, 0.0
        self.halted_at = None
        self.journal = []
        self.start_adapter()
        self.restart_loop()

    def start_adapter(self):
        memory = Memory()
        for frames in self.journal:
            memory.apply(Entry.model_validate_json(frames[0], context=frames))
        self.journal = [encode(entry) for entry in memory.snapshot()]
        self.machine = Machine(
            DECLARATION, memory, lambda entry: self.journal.append(encode(entry)), next(self.names)
        )
        self.machine.locate(Measurement(readback={"x": self.stage}))
        self.clock_offset_s = 1000.0 * (int(next(self.names)) % 3 - 1)
        self.shot = self.halted_at = None

    @property
    def adapter_s(self):
        return self.now_s + self.clock_offset_s

    def restart_adapter(self, _=0):
        self.start_adapter()

    def lose_journal(self, _=0):
        self.journal, self.measured = [], {}
        self.volunteered = [number for number in self.volunteered if number in self.extras_stored]
        self.start_adapter()

    def restart_loop(self, _=0):
        self.epoch += 1
        critical = {"dose": Limit(high=1)}
        hello = Hello(
            campaign="c",
            epoch=self.epoch,
            link=next(self.names),
            timeout_s=TIMEOUT_S,
            critical=critical,
        )
        self.loop = Conversation(hello)
        self.loop.recall(self.intents.keys() - self.record.keys(), [r.id for r in self.extras])
        self.polled = []

    @property
    def extras_stored(self):
        return [report.facility_shot for report in self.extras]

    def order(self, choice):
        if self.loop.free:
            shot_id = len(self.intents)
            self.intents[shot_id] = x = self.loop.position.get("x", 5) + choice % 9 - 4
            ttl_s = 1.0 if choice % 5 == 0 else None
            self.expiries_s[shot_id] = self.now_s + (ttl_s or 1e9)
            self.loop.send(shot_id, {"x": x}, ttl_s, self.now_s)

    def withdraw(self, choice):
        self.loop.withdraw(list(self.loop.open)[choice % 4 :])

    def resume(self, _):
        self.loop.resume()

    def wait(self, choice):
        self.now_s += (0.01, 0.3, 0.3, 0.3, 1.5, 6.0)[choice % 6]

    def speak(self, _=0):
        if messages := self.loop.outgoing(self.now_s):
            self.sent_s = self.now_s
        self.to_adapter += map(encode, messages)
        self.to_loop += map(encode, self.machine.replies(self.adapter_s))

    def deliver(self, choice):
        """Any message in flight arrives, perhaps to arrive again; or it is dropped."""
        line = (self.to_adapter, self.to_loop)[choice % 2]
        if line:
            place, fate = choice // 8 % len(line), choice // 2 % 4
            frames = line[place] if fate == 0 else line.pop(place)
            if fate != 1:
                (self.adapter_hears, self.loop_hears)[choice % 2](frames)

    def adapter_hears(self, frames):
        message = decode_for_adapter(frames)
        take = self.machine.greet if message.type == "hello" else self.machine.obey
        if answer := take(message, self.adapter_s):
            self.to_loop.append(encode(answer))
        if message.type == "hello" and answer.type == "welcome":
            self.sent_s = self.now_s
        if message.type == "request" and any(c.do == "resume" for c in message.commands):
            self.halted_at = None

    def loop_hears(self, frames):
        self.loop.hear(decode_for_loop(frames), self.now_s)
        self.polled += self.loop.take_reports()

    def exchange(self, _=0):
        self.speak()
        while self.to_adapter:
            self.adapter_hears(self.to_adapter.pop(0))
        self.speak()
        while self.to_loop:
            self.loop_hears(self.to_loop.pop(0))

    def store(self, choice=100):
        stored, self.polled = self.polled[: choice + 1], self.polled[choice + 1 :]
        for report in stored:
            if report.kind == "result":
                assert report.shot_id not in self.record
                self.record[report.shot_id] = report
            else:
                self.extras.append(report)
        self.loop.acknowledge(len(stored))

    def work(self, choice=1):
        if self.shot:
            outcomes = {"y": self.shot.shot_id, "dose": 2.0 * (choice % 11 == 0)}
            self.machine.finish(self.shot, Measurement(outcomes=outcomes))
            self.measured[self.shot.shot_id], self.shot = outcomes, None
            if outcomes["dose"]:
                self.halted_at = self.machine._session and self.machine._session.token
        elif shot := self.machine.begin(self.adapter_s):
            x = shot.setpoint["x"]
            assert x == self.intents[shot.shot_id]
            assert 0 <= x <= 10 and abs(x - self.stage) <= 3
            assert self.now_s <= self.expiries_s[shot.shot_id] + 1e-6
            assert self.now_s <= self.sent_s + TIMEOUT_S + 1e-6
            assert self.halted_at != self.machine._session.token
            self.fired.append(shot.shot_id)
            self.shot, self.stage = shot, x

    def volunteer(self, _):
        if self.machine.memory.ledgers:
            number = int(next(self.names))
            self.volunteered.append(number)
            self.machine.volunteer("update", Measurement(facility_shot=number))

    def heal(self):
        for _ in range(60):
            self.now_s += 0.3
            self.exchange()
            self.work()
            self.store()

    def judge(self):
        assert self.fired == sorted(set(self.fired)), "fired twice, or out of order"
        assert self.record.keys() == self.intents.keys(), "a shot was left open"
        for shot_id, report in self.record.items():
            if report.status in NEVER_FIRED:
                assert shot_id not in self.fired
            elif report.status == "ok":
                assert shot_id in self.fired and report.outcomes["y"] == shot_id
        for shot_id, outcomes in self.measured.items():
            assert self.record[shot_id].outcomes == outcomes, "a journalled result was lost"
        assert max(Counter(self.extras_stored).values(), default=1) == 1
        assert set(self.volunteered) <= set(self.extras_stored)
        assert not any(ledger.unstored for ledger in self.machine.memory.ledgers.values())


WEIGHTS = {
    World.order: 14,
    World.work: 14,
    World.exchange: 12,
    World.speak: 10,
    World.deliver: 20,
    World.store: 6,
    World.wait: 8,
    World.resume: 3,
    World.withdraw: 1,
    World.volunteer: 1,
    World.restart_loop: 1,
    World.restart_adapter: 1,
    World.lose_journal: 0.3,
}


def play(random, steps):
    world = World()
    for step in random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps):
        step(world, random.randrange(1000))
    world.heal()
    world.judge()
    return world


@settings(max_examples=200)
@given(st.randoms(use_true_random=True), st.integers(0, 600))
def test_no_schedule_of_faults_fires_twice_loses_a_result_or_leaves_a_shot_open(random, steps):
    play(random, steps)


def test_a_long_schedule_reaches_every_fate():
    fates = Counter(report.status for report in play(Random(1), 10_000).record.values())
    assert min(fates[fate] for fate in ("ok", "refused", "withdrawn", "lost")) > 5
