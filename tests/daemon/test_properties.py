import json
from dataclasses import replace

import numpy as np
import zmq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from paco_stream.config import Config, Goal
from paco_stream.observing.final import final_pass
from paco_stream.observing.settings import Settings
from tests import files
from tests.nights import Telescope
from tests.scenes import source_free

QUICK = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
EMPTY = replace(source_free("white", 20, 90, seed=2, shape=(40, 40)), center=(19.5, 19.5))
CUBE = EMPTY.with_source(*EMPTY.position(11, 300), 2e-3)
NIGHT = [
    *files.psf(CUBE),
    ("sky.fits", files.hdu(np.random.default_rng(0).normal(5, 1, (40, 40)), 21, IMAGETYP="sky")),
    *files.frames(CUBE, np.s_[:6]),
    *files.frames(CUBE, np.s_[6:9], OBJECT="between"),
    ("cube.fits", files.cube_file(CUBE, np.s_[9:14])),
    *files.frames(CUBE, np.s_[14:]),
    *files.frames(CUBE, np.s_[2:3], prefix="twice"),
]


def results_of(folder, night, finishes=()):
    config = Config(data_dir=folder / "data")
    telescope = Telescope(config)
    for index, file in enumerate(night):
        telescope.observe([file])
        if index in finishes:
            telescope.night.finish()
    telescope.night.finish()
    latest = {spool.info.sequence_id: spool for spool in telescope.reduced}
    reductions = {key: final_pass(spool, Settings.load(config)).reduction for key, spool in latest.items()}
    return {key: (each.n_frames, each.curves, each.detections) for key, each in reductions.items()}


def test_any_order_of_arrival_gives_the_same_results(tmp_path_factory):
    expected = results_of(tmp_path_factory.mktemp("ordered"), NIGHT)
    assert sorted((count, len(found)) for count, _, found in expected.values()) == [(3, 0), (17, 1)]

    @settings(max_examples=12, **QUICK)
    @given(st.permutations(NIGHT), st.sets(st.integers(0, len(NIGHT)), max_size=2))
    def check(night, finishes):
        assert results_of(tmp_path_factory.mktemp("shuffled"), night, finishes) == expected

    check()


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.sampled_from([300, 0.5, "0001-01-01T00:00+14:00", "2027-01-01T00:00"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(list(Goal.model_fields)), inner, max_size=3)
    ),
    max_leaves=6,
)
COMMANDS = st.builds(
    lambda name, fields: json.dumps({"command": name} | fields).encode(),
    st.sampled_from(["goal", "goal", "goal", "snapshot"]) | VALUES,
    st.dictionaries(st.sampled_from([*Goal.model_fields, "topics", "history", "wait"]) | st.text(), VALUES, max_size=3),
)
MALFORMED = st.binary() | st.sampled_from(
    [b"[" * 60_000, b" " * 70_000, b"null", b'{"command": "goal", "limits": 1e999}']
)


def test_no_control_message_stops_the_daemon_or_gets_a_traceback(daemon):
    daemon.start().put(files.psf(CUBE) + files.frames(CUBE))
    daemon.expect("verdict", n_frames=20)

    @settings(max_examples=400, **QUICK)
    @given(COMMANDS | MALFORMED)
    def check(message):
        answer = daemon.ask(message)
        assert answer["ok"] or not any(word in answer["error"] for word in ("Traceback", "failed"))

    check()
    assert daemon.ask({"command": "stop"})["error"] == '"command" must be "snapshot", "goal" or "finish"'
    assert "at most" in daemon.ask(b" " * 100_000)["error"]
    with zmq.Context() as context, context.socket(zmq.DEALER) as rude:
        # The daemon hangs up on the last message, whose rest would then wait for ever.
        rude.linger = 2000
        rude.connect(daemon.control)
        for parts in ([b""], [b"a", b"b", b"c"], [b"x" * (5 << 20)]):
            rude.send_multipart(parts)
    daemon.skip("status")
    assert daemon.expect("status", n_frames=20)["problems"] == [] and daemon.ask({"command": "goal"})["ok"]
