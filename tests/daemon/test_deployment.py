import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import zmq

from paco_stream import Client
from paco_stream.simulate.replay import deliver
from tests import files
from tests.daemons import COMMAND, PATIENCE_S, ROOT, free_ports, run
from tests.scenes import source_free

CUBE = source_free("white", 12, 60, seed=2, shape=(48, 48))


def test_the_units_pass_systemd_s_own_check():
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    units = sorted((ROOT / "systemd").iterdir())
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), done.returncode, done.stdout + done.stderr) == (4, 0, "")


def test_systemd_hears_that_it_is_ready_and_alive_until_its_pipeline_is_stuck(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0paco-test-{os.getpid()}")
        systemd.settimeout(PATIENCE_S)
        (daemon.folder / "log").touch()
        log = (daemon.folder / "log").stat()
        variables = {
            "NOTIFY_SOCKET": f"@paco-test-{os.getpid()}",
            "WATCHDOG_USEC": "400000",
            "JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}",
        }
        daemon.start(env=os.environ | variables)
        assert [systemd.recv(99) for _ in range(4)] == [b"READY=1"] + [b"WATCHDOG=1"] * 3
        assert daemon.log.startswith("<6>watching")
        os.mkfifo(daemon.raw / "stuck.fits")
        systemd.settimeout(2)
        with pytest.raises(TimeoutError):
            for _ in range(300):
                systemd.recv(99)
        daemon.skip("status")
        daemon.expect("status")
        daemon.stop()
        assert systemd.recv(99) == b"STOPPING=1"


def test_off_loopback_only_keys_get_in_and_only_some_may_control(tmp_path):
    (tmp_path / "raw").mkdir()
    ports = dict(zip(("publish", "maps", "control"), free_ports(3), strict=True))

    def configure(name, host, more=""):
        addresses = "".join(f'{key} = "tcp://{host}:{port}"\n' for key, port in ports.items())
        (tmp_path / f"{name}.toml").write_text(f"[network]\n{addresses}{more}")
        return ["--config", f"{name}.toml"]

    assert "paco-stream keys" in run("watch", "raw", *configure("open", "0.0.0.0"), cwd=tmp_path, code=1)
    own = configure("own", "*", 'keys_dir = "keys"')
    assert "cannot read the key" in run("watch", "raw", *own, cwd=tmp_path, code=1)
    for words in (["watcher"], ["operator", "--control"], ["revoked", "--control"]):
        run("keys", *words, *own, cwd=tmp_path)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("keys/*.key_secret")} == {0}
    watcher, operator = (
        configure(name, "127.0.0.1", f'client_key = "keys/{name}.key_secret"') for name in ("watcher", "operator")
    )
    address, keys = f"tcp://127.0.0.1:{ports['publish']}", tmp_path / "keys"
    (keys / "control" / "revoked.key").unlink()
    with (
        subprocess.Popen([COMMAND, "watch", "raw", *own], cwd=tmp_path) as daemon,
        Client(address, PATIENCE_S, key=keys / "watcher.key_secret") as allowed,
        Client(address, key=keys / "revoked.key_secret") as revoked,
        zmq.Context() as context,
        context.socket(zmq.SUB) as keyless,
    ):
        try:
            keyless.subscribe("")
            for port in (ports["publish"], ports["maps"]):
                keyless.connect(f"tcp://127.0.0.1:{port}")
            list(deliver(files.frames(CUBE), tmp_path / "raw"))
            assert next(each for each in allowed if each.topic == "map" and each.data["n_frames"] == 12).arrays[
                "snr"
            ].shape == (48, 48)
            assert "HD 1" in run("status", *watcher, cwd=tmp_path) and "default" in run("goal", *watcher, cwd=tmp_path)
            assert "may watch, but not control" in run("finish", *watcher, cwd=tmp_path, code=1)
            assert "not control" in run("goal", "--default", *watcher, cwd=tmp_path, code=1)
            assert "may need a key" in run("finish", *configure("none", "127.0.0.1"), cwd=tmp_path, code=1)
            assert "observing" in run("status", *own, cwd=tmp_path)
            assert "finishing 2026" in run("finish", "--no-wait", *operator, cwd=tmp_path)
            assert keyless.poll(0) == 0 and revoked.receive(0) is None
        finally:
            daemon.terminate()


CONFINED = """
set -e
mount --bind -o ro "$1" "$1"
mount --bind -o ro "$2/raw" "$2/raw"
mount --bind -o ro "$3" "$3"
# The one right that it keeps lets it read a Python that is installed in a private home folder.
exec setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search \\
    env -i HOME=/nonexistent "$4" watch "$2/raw" --config "$2/paco.toml"
"""


def test_it_runs_unprivileged_from_a_read_only_installation_with_no_home_and_no_network():
    if subprocess.run(
        ["unshare", "--mount", "--net", "setpriv", "--reuid", "65534", "true"], capture_output=True
    ).returncode:
        pytest.skip("this needs the right to make namespaces and to change user")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        sockets = "".join(f'{key} = "ipc://{folder}/{key}"\n' for key in ("publish", "maps", "control"))
        (folder / "paco.toml").write_text(f"[network]\n{sockets}")
        before = [path.read_bytes() for path in deliver(files.psf(CUBE) + files.frames(CUBE), folder / "raw")]
        command = ["unshare", "--mount", "--net", "sh", "-c", CONFINED, "sh", ROOT, folder, sys.prefix, COMMAND]
        with subprocess.Popen(command, cwd="/", stderr=subprocess.PIPE, text=True) as daemon:
            try:
                assert any("watching" in line for line in daemon.stderr)
                run("finish", "--config", "paco.toml", cwd=folder)
            finally:
                daemon.terminate()
            assert "Warning" not in daemon.stderr.read()
        assert (folder / "paco-data" / "paco.sqlite").stat().st_uid == 65534
        assert "HD 1" in run("query", "limits", "--at", 150, cwd=folder)
        assert sorted(before) == sorted(path.read_bytes() for path in (folder / "raw").iterdir())


def test_check_names_what_would_go_wrong_and_changes_nothing(daemon):
    daemon.put(files.frames(CUBE, slice(1)))
    daemon.start("[goal]\nseparation_mas = 150").stop()
    shutil.rmtree(daemon.folder / "paco-data")
    printed = daemon.command("check", daemon.raw)
    assert "FAILED" not in printed and "generic science, 1 × 48 × 48 pixels, of HD 1" in printed
    assert not (daemon.folder / "paco-data").exists()
    settings = daemon.config.read_text().replace("150", "900")
    daemon.config.write_text(f'database_url = "postgresql://me:s3cret@127.0.0.1:{free_ports(1)[0]}/paco"\n{settings}')
    with socket.create_server(("127.0.0.1", int(daemon.maps.rpartition(":")[2]))):
        printed = daemon.command("check", "nowhere", "--sample", daemon.raw / "frame_000.fits", code=1)
    failed = [line.split(":")[0].removeprefix("FAILED  ") for line in printed.splitlines() if line.startswith("FAILED")]
    assert (
        failed == ["watched folder", "database", "sockets", "sample"]
        and "outside the field" in printed
        and "s3cret" not in printed
    )
