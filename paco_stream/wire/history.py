"""What a late joiner needs of the messages so far, within bounds."""

from collections import defaultdict
from typing import Any

from paco_stream.wire.framing import Message

_MOST = {"sequence": 50, "frame": 1000, "verdict": 1000}
_BY_CHANNEL = ("map", "contrast")
# An earlier contrast curve is kept each time that the frames have grown by this factor.
_CURVE_STEP = 1.5


class History:
    def __init__(self) -> None:
        self._kept: dict[str, list[Message]] = defaultdict(list)

    def add(self, message: Message) -> None:
        topic, data = message.topic, message.data
        if topic == "sequence" and data["state"] == "started":
            for other in self._kept.keys() - {"status", "sequence"}:
                self._kept[other] = [
                    old for old in self._kept[other] if old.data["sequence_id"] in (data["sequence_id"], None)
                ]
        kept = self._kept[topic]
        if topic in _BY_CHANNEL:
            outdated = _outdated([old for old in kept if old.data["channel"] == data["channel"]], message)
            kept = [old for old in kept if not any(old is each for each in outdated)]
        elif topic == "verdict" and len(kept) == _MOST[topic]:
            # The start of a long sequence is thinned out, not lost.
            kept = kept[: len(kept) // 2 : 2] + kept[len(kept) // 2 :]
        else:
            kept = kept[max(len(kept) + 1 - _MOST.get(topic, 1), 0) :]
        self._kept[topic] = [*kept, message]

    def all(self, topic: str) -> list[Message]:
        """Oldest first. The list is never changed afterwards."""
        return self._kept.get(topic, [])

    def latest(self, topic: str) -> list[Message]:
        """One for each channel, or else just one."""
        kept = self.all(topic)
        return list({each.data["channel"]: each for each in kept}.values()) if topic in _BY_CHANNEL else kept[-1:]

    def data(self, topic: str) -> dict[str, Any] | None:
        return kept[-1].data if (kept := self.all(topic)) else None


def _outdated(earlier: list[Message], new: Message) -> list[Message]:
    if new.topic != "contrast":
        return earlier
    counts = [0, *(each.data["n_frames"] for each in earlier)]
    is_a_step = len(counts) > 1 and counts[-1] >= _CURVE_STEP * counts[-2] and any(earlier[-1].data["achievable"])
    stale = [each for each in earlier if each.data["n_frames"] >= new.data["n_frames"]]
    return stale + ([] if is_a_step else earlier[-1:])
