"""The daemon's real sockets, with made-up messages on them."""

import numpy as np

from paco_stream.config import Network
from paco_stream.records import ImageUpdate, MapReport, SequenceReport
from paco_stream.wire.messages import Status
from paco_stream.wire.server import Server
from tests.databases import reduction


class StandIn:
    def __init__(self, channels=("main",)):
        self.commands, self._count, free = [], 0, "tcp://127.0.0.1:*"
        self._server = Server(Network(publish=free, maps=free, control=free), self._status, self._obey)
        self.address = self._server.addresses["publish"]
        info = dict(reduction("HD 1", "2027-01-01", channels=channels).sequence, sequence_id="s")
        self._server.publish(SequenceReport(**info, state="started", n_frames=0))

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.close()

    def publish_maps(self, sources):
        """Noise of 1024² pixels of 10 mas, with the star at (512, 512) and a source of 3 × 3 at each (x, y)."""
        self._count += 1
        for channel, (x, y) in sources.items():
            snr = np.random.default_rng(self._count).normal(0, 0.5, (1024, 1024)).astype(np.float32)
            snr[y - 1 : y + 2, x - 1 : x + 2] = 8
            figures = {
                "rotation_deg": 30,
                "center": (512, 512),
                "pixel_scale_mas": 10,
                "fwhm_px": 3,
                "model_psf": False,
            }
            report = MapReport(sequence_id="s", channel=channel, n_frames=self._count, reason=None, **figures)
            self._server.publish(ImageUpdate(report, {"snr": snr}))

    def _obey(self, command, reply):
        self.commands.append(command)
        reply({})

    def _status(self, server):
        ports = {name: int(address.rpartition(":")[2]) for name, address in server.addresses.items()}
        unknown = dict.fromkeys(("last_frame_age_s", "last_map_age_s", "last_finished"))
        figures = {"folder": "/raw", "target": "HD 1", "n_frames": 0, "backlog": 0, "final_passes": 0, "problems": []}
        return Status(
            sequence_id="s",
            state="observing",
            addresses=server.addresses,
            ports=ports,
            counters=dict(server.counters),
            **figures,
            **unknown,
        )
