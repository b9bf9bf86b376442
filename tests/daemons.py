"""The installed command in real processes, and a subscriber that uses nothing but pyzmq."""

import json
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import zmq

from paco_stream.simulate.replay import deliver

COMMAND = str(Path(sys.executable).with_name("paco-stream"))
ROOT = Path(__file__).parents[1]
PATIENCE_S = 90


def run(*arguments, cwd, code=0):
    done = subprocess.run([COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr
    return done.stdout + done.stderr if code else done.stdout


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def children_of(process):
    return [
        int(pid)
        for task in Path(f"/proc/{process.pid}/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@cache
def _validator(topic):
    return jsonschema.Draft202012Validator(json.loads((ROOT / "schemas" / f"{topic}.json").read_bytes()))


def final_rows(data_dir, skipped=("reduction_id", "detection_id", "reduced_at", "seen_at", "products")):
    """The results in a database, without what depends on when and in which order they were written."""
    with closing(sqlite3.connect(data_dir / "paco.sqlite")) as connection:
        connection.row_factory = sqlite3.Row
        return {
            table: sorted(
                repr({key: value for key, value in dict(row).items() if key not in skipped})
                for row in connection.execute(f"SELECT * FROM {table}")
            )
            for table in ("current_sequences", "current_detections", "current_limits", "frames", "files")
        }


class RunningDaemon:
    def __init__(self, folder):
        self.folder, self.raw, self.config = folder, folder / "raw", folder / "paco.toml"
        self.publish, self.maps, self.control = (f"tcp://127.0.0.1:{port}" for port in free_ports(3))
        self.raw.mkdir()
        self.process, self.received, self._unread = None, [], {}
        self._context = zmq.Context()
        self._subscriber = self._context.socket(zmq.SUB)
        self._subscriber.subscribe("")
        self._subscriber.connect(self.publish)
        self._subscriber.connect(self.maps)

    def start(self, settings="", wait=True, **options):
        network = f'[network]\npublish = "{self.publish}"\nmaps = "{self.maps}"\ncontrol = "{self.control}"\n'
        self.config.write_text(f"{settings}\n{network}")
        earlier_runs = {data["run_id"] for _, data in self.received}
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [COMMAND, "watch", self.raw, "--config", self.config], stderr=log, **options
            )
        if not wait:
            return self
        self.expect("status", lambda data: data["state"] != "starting" and data["run_id"] not in earlier_runs)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def has_problem(self, text, present=True):
        """Waits for that."""
        self.skip("status")
        return self.expect("status", lambda data: any(text in problem for problem in data["problems"]) == present)

    def skip(self, topic):
        """Past all of its messages that have been sent."""
        while self._subscriber.poll(0):
            self._receive()
        self._unread[topic] = len(self.received)

    def forget(self):
        self.received, self._unread = [], {}

    def stop(self):
        self.process.terminate()
        assert self.process.wait(20) == 0

    def close(self):
        self._context.destroy(linger=0)
        if self.process and self.process.poll() is None:
            self.stop()
        assert not self.process or "Traceback" not in self.log, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def put(self, files):
        return list(deliver(files, self.raw))

    def expect(self, topic, condition=lambda data: True, **fields):
        """The next such message, with its arrays under their names. Each is checked against its schema."""
        deadline, position = time.monotonic() + PATIENCE_S, self._unread.get(topic, 0)
        while time.monotonic() < deadline:
            if position == len(self.received):
                self._receive()
                continue
            heard, data = self.received[position]
            position += 1
            if heard == topic and fields.items() <= data.items() and condition(data):
                self._unread[topic] = position
                return data
        raise AssertionError(f"no {topic} message with {fields}\n{self.log}")

    def _receive(self):
        assert self.process.poll() is None, self.log
        if self._subscriber.poll(200):
            topic, body, *buffers = self._subscriber.recv_multipart()
            data = json.loads(body, parse_constant=_refuse)
            _validator(topic.decode()).validate(data)
            for info, buffer in zip(data["arrays"], buffers, strict=True):
                data[info["name"]] = np.frombuffer(buffer, info["dtype"]).reshape(info["shape"])
            self.received.append((topic.decode(), data))

    def ask(self, payload):
        with self._context.socket(zmq.REQ) as control:
            control.rcvtimeo, control.linger = 1000 * PATIENCE_S, 0
            control.connect(self.control)
            control.send(payload if isinstance(payload, bytes) else json.dumps(payload).encode())
            return json.loads(control.recv_multipart()[0])

    def command(self, *arguments, code=0):
        return run(*arguments, "--config", self.config, cwd=self.folder, code=code)

    def query(self, what):
        return json.loads(self.command("query", what, "--format", "json"))

    def sql(self, statement):
        with closing(sqlite3.connect(self.folder / "paco-data" / "paco.sqlite")) as connection:
            return connection.execute(statement).fetchall()
