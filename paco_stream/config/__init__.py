"""The configuration."""

from paco_stream.config.kinds import Calibration, Kind, is_loopback, target_key
from paco_stream.config.reading import explain, load_config
from paco_stream.config.sections import (
    Config,
    Dashboard,
    Detection,
    Goal,
    Instrument,
    Keywords,
    Limit,
    Mask,
    Network,
    Rule,
    Section,
    Sequence,
    Site,
    Watch,
)

__all__ = [
    "Calibration",
    "Config",
    "Dashboard",
    "Detection",
    "Goal",
    "Instrument",
    "Keywords",
    "Kind",
    "Limit",
    "Mask",
    "Network",
    "Rule",
    "Section",
    "Sequence",
    "Site",
    "Watch",
    "explain",
    "is_loopback",
    "load_config",
    "target_key",
]
