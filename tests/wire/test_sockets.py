import itertools
import time
from contextlib import ExitStack

import numpy as np
import pytest
import zmq

from paco_stream import Client
from paco_stream.config import Network
from paco_stream.errors import DaemonError
from paco_stream.records import FrameReport, ImageUpdate, MapReport
from paco_stream.wire.keys import connect, make_client_key, make_server_key
from paco_stream.wire.messages import Status
from paco_stream.wire.server import Server

FREE = "tcp://127.0.0.1:*"


def status(server):
    ports = {name: int(address.rpartition(":")[2]) for name, address in server.addresses.items()}
    idle = dict.fromkeys(["sequence_id", "target", "last_frame_age_s", "last_map_age_s", "last_finished"])
    counts = dict.fromkeys(["n_frames", "backlog", "final_passes"], 0)
    return Status(
        **idle,
        **counts,
        state="waiting",
        folder="",
        problems=[],
        addresses=server.addresses,
        ports=ports,
        counters=server.counters,
    )


def a_map(count):
    figures = {
        "rotation_deg": 1,
        "center": (1, 1),
        "pixel_scale_mas": np.nan,
        "fwhm_px": 4,
        "model_psf": False,
        "reason": None,
    }
    return ImageUpdate(
        MapReport(sequence_id="s", n_frames=count, **figures), {"snr": np.full((512, 512), count, np.float32)}
    )


@pytest.fixture
def server():
    running = Server(Network(publish=FREE, maps=FREE, control=FREE), status, print)
    running.start()
    yield running
    running.close()


def test_a_late_client_gets_the_history_and_then_each_message_once(server):
    for plane in range(5):
        server.publish(FrameReport(sequence_id="s", file="f", plane=plane, accepted=True))
    with Client(server.addresses["publish"], timeout_s=20) as client:
        frames = (message.data["plane"] for message in client if message.topic == "frame")
        assert next(frames) == 0
        for plane in range(5, 300):
            server.publish(FrameReport(sequence_id="s", file="f", plane=plane, accepted=True))
        assert [next(frames) for _ in range(299)] == list(range(1, 300))


def test_a_slow_client_loses_old_maps_but_never_the_last(server):
    with Client(server.addresses["publish"], timeout_s=20) as client:
        client.receive(20)
        time.sleep(0.3)
        for count in range(1, 201):
            server.publish(a_map(count))
        time.sleep(1)
        seen = []
        for message in client:
            seen += [message.arrays["snr"][0, 0]] if message.topic == "map" else []
            if seen[-1:] == [200]:
                break
    assert seen == sorted(set(seen)) and len(seen) < 100


def test_a_map_is_readable_without_the_client_and_nan_is_null(server):
    with zmq.Context() as context, context.socket(zmq.SUB) as plain:
        plain.subscribe("map")
        plain.connect(server.addresses["maps"])
        while not plain.poll(50):
            server.publish(a_map(7))
        topic, body, buffer = plain.recv_multipart()
    assert topic == b"map" and b'"pixel_scale_mas":null' in body
    assert np.frombuffer(buffer, "<f4").tolist() == [7] * 512**2


def test_a_taken_port_is_named(server):
    with pytest.raises(DaemonError, match=r"network\.maps"):
        Server(Network(publish=FREE, maps=server.addresses["maps"], control=FREE), status, print)


def test_a_revoked_key_is_cut_off_and_the_others_miss_nothing(tmp_path):
    make_server_key(tmp_path)
    keys = {name: make_client_key(tmp_path, name, "watch") for name in ("stays", "one", "two")}
    (tmp_path / "watch" / "broken.key").write_text("not a key")
    with ExitStack() as stack:
        server = Server(Network(publish=FREE, maps=FREE, control=FREE, keys_dir=tmp_path), status, print)
        stack.callback(server.close)
        server.start()
        client = stack.enter_context(Client(server.addresses["publish"], timeout_s=20, key=keys["stays"]))
        frames, planes = (message.data["plane"] for message in client if message.topic == "frame"), itertools.count()
        context = stack.enter_context(zmq.Context())

        def publish_one():
            server.publish(FrameReport(sequence_id="s", file="f", plane=(plane := next(planes)), accepted=True))
            server.publish(a_map(plane))
            assert next(frames) == plane

        for name in ("one", "two"):
            listener, asker = (stack.enter_context(context.socket(kind)) for kind in (zmq.SUB, zmq.REQ))
            listener.linger = asker.linger = 0
            listener.subscribe("")
            for socket, address in ((listener, "publish"), (listener, "maps"), (asker, "control")):
                connect(socket, server.addresses[address], keys[name])
            asker.send_json({"command": "snapshot", "topics": ["status"]})
            assert asker.recv_json()["ok"]
            while not (listener.poll(50) and listener.recv_multipart()[0] == b"map"):
                publish_one()

            (tmp_path / "watch" / f"{name}.key").unlink()
            asker.send_json({"command": "snapshot"})
            assert asker.recv_json() == {"ok": False, "error": "this key has been revoked"}
            for _ in range(40):
                publish_one()
                time.sleep(0.05)
            while listener.poll(200):
                listener.recv_multipart()
            publish_one()
            assert not listener.poll(1500)
