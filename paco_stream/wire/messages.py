"""The content of each topic and command."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from paco_stream.config import Goal, Section, explain
from paco_stream.errors import InputError
from paco_stream.records import (
    ContrastReport,
    DetectionsReport,
    FrameReport,
    MapReport,
    Number,
    PreviewReport,
    Record,
    Report,
    SequenceReport,
    Verdict,
)

SCHEMA_VERSION = 1


class ArrayInfo(Record):
    name: str
    dtype: str
    """NumPy's name for it, such as float32."""
    shape: tuple[int, ...]


class Envelope(Record):
    """The fields of every message."""

    schema_version: int
    run_id: str
    """Changes when the daemon restarts, as the counters do."""
    counter: int
    """Counts the messages of this topic, from 1."""
    time: datetime
    arrays: list[ArrayInfo]


class Status(Report):
    state: Literal["starting", "waiting", "observing", "finishing"]
    folder: str
    target: str | None
    n_frames: int
    backlog: int
    """Files seen and not yet taken in."""
    final_passes: int
    """Waiting, running or being stored."""
    last_frame_age_s: Number
    last_map_age_s: Number
    problems: list[str]
    last_finished: SequenceReport | None
    addresses: dict[str, str]
    ports: dict[str, int | None]
    counters: dict[str, int]
    """The latest counter of each topic, which shows a client that it missed one."""


TOPICS: dict[str, type[Report]] = {
    "status": Status,
    "sequence": SequenceReport,
    "frame": FrameReport,
    "map": MapReport,
    "preview": PreviewReport,
    "contrast": ContrastReport,
    "verdict": Verdict,
    "detections": DetectionsReport,
}


class SnapshotCommand(Section):
    command: Literal["snapshot"]
    topics: list[str] | None = None
    """By default, all."""
    history: bool = True
    """If false, only the latest message of each topic."""


class GoalCommand(Goal):
    """The keys given replace the goal. With none, the reply just shows it."""

    command: Literal["goal"]


class FinishCommand(Section):
    command: Literal["finish"]
    wait: bool = False
    """Reply only once the database has the results."""


Command = SnapshotCommand | GoalCommand | FinishCommand
COMMANDS: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="command")])


def read_command(request: bytes) -> Command:
    try:
        return COMMANDS.validate_json(request)
    except ValidationError as error:
        is_unknown = error.errors()[0]["type"].startswith("union_tag")
        raise InputError('"command" must be "snapshot", "goal" or "finish"' if is_unknown else explain(error)) from None
