"""Live PACO detection maps and contrast for direct imaging of exoplanets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paco_stream.paco import Paco
    from paco_stream.store.archive import Archive
    from paco_stream.values import Coronagraph
    from paco_stream.wire.client import Client

__all__ = ["Archive", "Client", "Coronagraph", "Paco"]

# Imported on first use, so that a subscriber does not pay for numba.
_HOMES = {"Paco": "paco", "Coronagraph": "values", "Client": "wire.client", "Archive": "store.archive"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
