"""Takes finished data through the final pass and into the database."""

from collections.abc import Iterator
from datetime import UTC, timedelta
from functools import partial
from pathlib import Path

from rich.progress import Progress

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.observing.final import final_pass
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.records import Reduction, SequenceInfo
from paco_stream.store import database
from paco_stream.store.products import write_products
from paco_stream.store.queries import find_sequences
from paco_stream.store.writer import store_reduction, store_reports
from paco_stream.workflows.figures import draw_reduction
from paco_stream.workflows.finished_data import sorted_data

PICTURE = "summary.png"


def reduce_path(path: Path, config: Config, supplied: Supplied, progress: Progress) -> Iterator[Reduction | InputError]:
    """Yields each stored reduction, and each file or sequence that could not be used."""
    settings = Settings.load(config)
    with sorted_data(path, config, supplied) as data:
        engine = database.open_for_writing(config)
        try:
            store_reports(engine, data.files)
            yield from (InputError(file.reason) for file in data.files if file.state == "rejected")
            for spool in data.spools:
                if path.is_file():
                    spool.info = _apart_from_longer(spool, config)
                frames = len(spool.frames())
                # The search takes about as long again as adding the frames.
                task = progress.add_task(spool.info.sequence_id, total=2 * frames)
                try:
                    result = final_pass(spool, settings, partial(progress.advance, task))
                except InputError as error:
                    yield error
                    continue
                reduction = write_products(config.data_dir, result.reduction, result.maps, result.snr)
                store_reduction(engine, reduction)
                draw_reduction(reduction, result.snr).savefig(config.data_dir / str(reduction.products) / PICTURE)
                progress.update(task, completed=2 * frames)
                yield reduction
        finally:
            database.close(engine)


def _apart_from_longer(spool: Spool, config: Config) -> SequenceInfo:
    """One cube of a night must not supersede a reduction of other frames, so it then gets a sequence of its own."""
    info, frames = spool.info, spool.frames()
    first, last, slack = frames[0].mid_time, frames[-1].mid_time, timedelta(seconds=info.exposure_s or 1)
    for row in find_sequences(config, night=info.night, target=info.target).rows:
        if first and last and row["sequence_id"] == info.sequence_id and row["start_time"]:
            start, end = (row[name].replace(tzinfo=UTC) for name in ("start_time", "end_time"))
            if start < first - slack or end > last + slack:
                return info.model_copy(update={"sequence_id": f"{info.sequence_id}_{first:%H%M%S}"})
    return info
