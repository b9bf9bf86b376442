"""A message on the wire: [topic, UTF-8 JSON, raw little-endian array buffers...]."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Message:
    topic: str
    data: dict[str, Any]
    arrays: dict[str, "NDArray[Any]"] = field(default_factory=dict)

    @classmethod
    def decode(cls, parts: Sequence[bytes]) -> "Message":
        return cls.assemble(parts[0].decode(), json.loads(parts[1]), iter(parts[2:]))

    @classmethod
    def assemble(cls, topic: str, data: dict[str, Any], buffers: Iterator[bytes]) -> "Message":
        """Takes as many of the buffers as `data` describes."""
        return cls(topic, data, {each["name"]: _array(next(buffers), each) for each in data["arrays"]})

    def encode(self) -> list[Any]:
        return [self.topic.encode(), to_json(self.data), *self.buffers()]

    def buffers(self) -> list[Any]:
        return [array.astype(array.dtype.newbyteorder("<"), "C", copy=False).data for array in self.arrays.values()]


def to_json(data: dict[str, Any]) -> bytes:
    return json.dumps(data, allow_nan=False, separators=(",", ":")).encode()


def _array(buffer: bytes, described: dict[str, Any]) -> "NDArray[Any]":
    # A command that gets no image need not wait for NumPy.
    import numpy as np

    return np.frombuffer(buffer, np.dtype(described["dtype"]).newbyteorder("<")).reshape(described["shape"])
