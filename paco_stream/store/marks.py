"""What people make of a detection. A mark belongs to a place in a sequence, so that a new reduction inherits it."""

import cmath
import math
from datetime import UTC, datetime
from typing import Literal, get_args

import sqlalchemy as sql

from paco_stream.errors import InputError
from paco_stream.records import Reduction
from paco_stream.store.database import explained
from paco_stream.store.tables import detections, marks, reductions

Mark = Literal["companion", "background", "artefact"]

# A new true north or pixel scale moves a source in proportion to its separation.
_MOST_SHIFT = 0.04


def set_mark(engine: sql.Engine, detection_id: int, mark: Mark | None, note: str | None = None) -> None:
    """None takes the mark off. Raises InputError unless the detection is a current one."""
    if mark not in (None, *get_args(Mark)):
        raise InputError(f"the mark {mark!r} is none of {', '.join(get_args(Mark))}")
    with explained(), engine.begin() as connection:
        query = sql.select(detections, *reductions.c["sequence_id", "is_current"]).join(reductions)
        found = connection.execute(query.where(detections.c.detection_id == min(detection_id, 2**31 - 1))).first()
        if found is None or not found.is_current:
            fault = "has been superseded" if found else "does not exist"
            raise InputError(f"detection {detection_id} {fault}: `paco-stream query detections` lists the ids")
        connection.execute(marks.delete().where(marks.c.mark_id == found.mark_id))
        connection.execute(
            detections.update().where(detections.c.mark_id == (found.mark_id or -1)).values(mark_id=None)
        )
        if mark:
            place = {
                name: getattr(found, name)
                for name in ("sequence_id", "separation_px", "separation_mas", "position_angle_deg")
            }
            row = marks.insert().values(mark=mark, note=note, marked_at=datetime.now(UTC).replace(tzinfo=None), **place)
            mark_id = connection.scalar(row.returning(marks.c.mark_id))
            connection.execute(
                detections.update().where(detections.c.detection_id == detection_id).values(mark_id=mark_id)
            )


def inherited_marks(connection: sql.Connection, reduction: Reduction) -> list[int | None]:
    """The id of each detection's mark. Closer pairs are matched first."""
    scale, pairs = reduction.sequence.pixel_scale_mas, []
    for mark in connection.execute(sql.select(marks).where(marks.c.sequence_id == reduction.sequence.sequence_id)):
        separation = mark.separation_mas / scale if scale and mark.separation_mas else mark.separation_px
        # A pixel scale that was corrected leaves the pixels as they were, and a binning the mas.
        places = [
            cmath.rect(radius, math.radians(mark.position_angle_deg)) for radius in (separation, mark.separation_px)
        ]
        for index, found in enumerate(reduction.detections):
            here = cmath.rect(found.separation_px, math.radians(found.position_angle_deg))
            if (distance := min(abs(here - place) for place in places)) < max(
                reduction.fwhm_px, _MOST_SHIFT * separation
            ):
                pairs.append((distance, index, mark.mark_id))
    ids: list[int | None] = [None] * len(reduction.detections)
    for _, index, mark_id in sorted(pairs):
        if ids[index] is None and mark_id not in ids:
            ids[index] = mark_id
    return ids
