import os
import shutil
import threading

import pytest
import zmq
import zmq.auth

from adapters.link import machine, memory, wire
from adapters.link.address import checked_address
from adapters.link.client import Link
from adapters.link.conversation import LinkError
from adapters.link.security import Keys, create_keys
from adapters.link.server import Server
from adapters.protocol import Declaration, Hello, Measurement, Request
from surrogate.errors import InputError
from tests.adapters.link.helpers import ANY_PORT, Bench, gather, statuses, until


@pytest.fixture
def homes(tmp_path):
    return create_keys(tmp_path / "ours")


@pytest.fixture
def strangers(tmp_path):
    return create_keys(tmp_path / "theirs")


# Only the text is checked: none of these addresses is dialled or bound.
@pytest.mark.parametrize("host", ["*", "0.0.0.0", "192.0.2.1", "[::]", "127.0.0.1.example", "eth0"])
def test_any_address_but_loopback_needs_keys(host):
    address = f"tcp://{host}:5555"
    with pytest.raises(InputError, match="must be encrypted"):
        checked_address(address, encrypted=False)
    assert checked_address(address, encrypted=True) == address


@pytest.mark.parametrize(
    "address",
    ["5555", "ipc://x:1", "tcp://127.0.0.1", "tcp://127.0.0.1:1;192.0.2.1:2", "a@127.0.0.1:1", "["],
)
def test_a_malformed_address_is_explained(address):
    with pytest.raises(InputError, match="no address"):
        checked_address(address, encrypted=False)


def test_loopback_may_be_written_in_short():
    assert checked_address("localhost:7", encrypted=False) == "tcp://127.0.0.1:7"
    assert checked_address("[::1]:7", encrypted=False) == "tcp://[::1]:7"


def test_only_an_allowed_key_can_fire(tmp_path, homes, strangers):
    shutil.copy(homes["loop"] / "allowed/adapter.key", strangers["loop"] / "allowed")
    with Server(bench := Bench(), ANY_PORT, tmp_path, homes["adapter"]) as server:
        for keys in (None, strangers["loop"]):
            link = Link(server.address, "theirs", 1, keys)
            with link, pytest.raises(LinkError, match=r"No answer.*keys"):
                link.connect(wait_s=0.7)
        with Link(server.address, "ours", 1, homes["loop"]) as link:
            link.connect(wait_s=60)
            link.send(0, {"x": 1})
            assert statuses(gather(link, 1)) == {0: "ok"}
    assert [shot.campaign for shot in bench.entered] == ["ours"]


@pytest.mark.parametrize("encrypted", [True, False])
def test_an_adapter_with_an_unknown_key_cannot_report(tmp_path, homes, strangers, encrypted):
    shutil.copy(homes["adapter"] / "allowed/loop.key", strangers["adapter"] / "allowed")
    with (
        Server(Bench(), ANY_PORT, tmp_path, strangers["adapter"] if encrypted else None) as server,
        Link(server.address, "ours", 1, homes["loop"]) as link,
        pytest.raises(LinkError, match="No answer"),
    ):
        link.connect(wait_s=0.7)


def test_keys_are_private_standard_and_never_overwritten(tmp_path, cli):
    own = tmp_path / "adapter/own.key_secret"
    assert cli("keys", tmp_path).code == 0
    public, secret = zmq.auth.load_certificate(own)
    assert set(cli("keys", tmp_path, "--loops", "ana", "--json").json["folders"]) == {
        "adapter",
        "ana",
    }
    assert Keys.load(tmp_path / "adapter").secret == secret
    assert len(Keys.load(tmp_path / "adapter").allowed) == 2
    assert Keys.load(tmp_path / "ana").allowed == {public}
    assert os.name == "nt" or own.stat().st_mode & 0o077 == 0
    assert cli("keys", tmp_path, "--loops", "../up").code == 2


def test_a_wrong_folder_or_a_damaged_key_is_explained(homes):
    with pytest.raises(InputError, match="FOLDER/adapter or FOLDER/loop"):
        Keys.load(homes["loop"].parent)
    (homes["loop"] / "allowed/adapter.key").write_text('public-key = "short"')
    with pytest.raises(InputError, match=r"adapter\.key: this is no key"):
        Keys.load(homes["loop"])


def test_shots_go_on_through_a_flood_of_bad_messages(tmp_path):
    calm = threading.Event()

    def flood(address):
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.linger = 0
            socket.connect(address)
            while not calm.wait(0.001):
                for junk in (b"\x80\x04", b"[" * 5000, b'{"type":"request"}') * 10:
                    wire.send(socket, [junk])

    with Server(Bench(), ANY_PORT, tmp_path) as server, Link(server.address, "c", 1) as link:
        link.connect()
        (thread := threading.Thread(target=flood, args=[server.address])).start()
        try:
            until(lambda: server.complaints.count > 1000, lambda: link.poll(0.01))
            for shot_id in range(20):
                link.send(shot_id, {"x": 1})
                assert statuses(gather(link, 1)) == {shot_id: "ok"}
        finally:
            calm.set()
            thread.join()


@pytest.mark.parametrize("junk", [b"{nonsense", b" " * ((16 << 20) + 1)], ids=["malformed", "huge"])
def test_a_loop_recovers_from_a_bad_message_from_its_adapter(tmp_path, monkeypatch, junk):
    send, spoilt = wire.send, []

    def spoil_once(socket, frames):
        if b'"outcomes":{"y"' in frames[-1] and not spoilt:
            spoilt.append(frames)
            frames = [frames[0], junk]
        send(socket, frames)

    with (
        Server(Bench(), ANY_PORT, tmp_path) as server,
        Link(server.address, "c", 1, timeout_s=60) as link,
    ):
        link.connect()
        monkeypatch.setattr(wire, "send", spoil_once)
        link.send(0, {"x": 1})
        assert statuses(gather(link, 1)) == {0: "ok"} and spoilt


def test_an_owner_that_stores_nothing_cannot_fill_the_adapter(monkeypatch):
    monkeypatch.setattr(memory, "MAX_UNSTORED_REPORTS", 50)
    declaration = Declaration(knobs={"x": {"low": 0, "high": 1}})
    adapter = machine.Machine(declaration, memory.Memory(), lambda entry: None, "a")
    session = adapter.greet(Hello(campaign="c", epoch=1, link="l"), 0).session
    asks = [{"do": "ask", "shot_id": shot_id} for shot_id in range(200)]
    adapter.obey(
        Request(session=session, clock_s=0, received=0, stored=0, first=0, commands=asks), 0
    )
    adapter.volunteer("unasked", Measurement())
    assert len(adapter.memory.ledgers["c"].unstored) == 50
    for number in range(200):
        adapter.greet(Hello(campaign=str(number), epoch=1, link="l"), 10 * number + 10)
    assert len(adapter.memory.ledgers) == 64 and "c" in adapter.memory.ledgers
