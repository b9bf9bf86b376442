"""The process of one final pass. Its argument is the descriptor of its pipe to the daemon."""

import contextlib
import hashlib
import os
import sys
import threading
import time
from multiprocessing.connection import Connection

from paco_stream.errors import PacoStreamError
from paco_stream.observing.final import final_pass
from paco_stream.paco import compile_kernels
from paco_stream.store.products import write_products

_RETRY_S = 3.0


def _work(daemon: Connection) -> None:
    compile_kernels()
    spool, settings = daemon.recv()
    threading.Thread(target=_die_with, args=(daemon,), daemon=True).start()
    try:
        result = final_pass(spool, settings)
    except Exception as error:
        return daemon.send(str(error) if isinstance(error, PacoStreamError | OSError) else repr(error))
    made_of = result.reduction.model_dump_json().encode()
    reduction = result.reduction.model_copy(update={"fingerprint": hashlib.sha256(made_of).hexdigest()[:16]})
    while True:
        try:
            return daemon.send(write_products(settings.config.data_dir, reduction, result.maps, result.snr))
        except OSError as error:
            daemon.send(error)
            time.sleep(_RETRY_S)


def _die_with(daemon: Connection) -> None:
    """A daemon that was killed is started again, and two passes must not write the same products."""
    daemon.poll(None)
    os._exit(1)


if __name__ == "__main__":
    # With the daemon gone, there is no one to tell.
    with contextlib.suppress(EOFError, OSError):
        _work(Connection(int(sys.argv[1])))
