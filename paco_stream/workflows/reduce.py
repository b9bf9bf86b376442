"""Takes finished data through the final pass and into the database."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rich.progress import Progress

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.generic import Supplied
from paco_stream.observing.accumulator import Settings
from paco_stream.observing.final import final_pass
from paco_stream.records import Reduction
from paco_stream.store import database
from paco_stream.store.products import write_products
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
                frames = len(spool.frames())
                # The search takes about as long again as adding the frames.
                task = progress.add_task(spool.info.sequence_id, total=2 * frames)
                try:
                    result = final_pass(spool, settings, partial(progress.advance, task))
                except InputError as error:
                    yield error
                    continue
                reduction = write_products(config.data_dir, result.reduction, result.maps)
                store_reduction(engine, reduction)
                draw_reduction(reduction, result.maps.detection.snr).savefig(
                    config.data_dir / str(reduction.products) / PICTURE
                )
                progress.update(task, completed=2 * frames)
                yield reduction
        finally:
            database.close(engine)
