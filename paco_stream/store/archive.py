"""The database from Python, as astropy tables."""

import re
from pathlib import Path
from typing import Any

from astropy.table import MaskedColumn, Table

from paco_stream.config import load_config
from paco_stream.store import database, queries
from paco_stream.store.filters import Filters, Quantity
from paco_stream.store.marks import Mark, set_mark
from paco_stream.store.queries import Rows, plain

_UNITS = {
    "_mas$": "mas",
    "_deg$": "deg",
    "(_px|^[xy]|^[xy]_err|^center_[xy])$": "pix",
    "_s$": "s",
    "_mag(_err)?$": "mag",
    "^mjd$": "d",
}


class Archive:
    """Each search takes the fields of `Filters` as keywords. Bad ones raise ValueError."""

    def __init__(
        self, config: str | Path | None = None, *, data_dir: str | Path | None = None, database_url: str | None = None
    ) -> None:
        """`config` is a TOML file. The others override it."""
        options = {"data_dir": data_dir and Path(data_dir), "database_url": database_url}
        self._config = load_config(Path(config) if config else None, options)

    def detections(self, *, each_channel: bool = False, **filters: Any) -> Table:
        return as_table(queries.find_detections(self._config, Filters(**filters), each_channel=each_channel))

    def sequences(self, **filters: Any) -> Table:
        return as_table(queries.find_sequences(self._config, Filters(**filters)))

    def nights(self, **filters: Any) -> Table:
        return as_table(queries.find_nights(self._config, Filters(**filters)))

    def limits(self, at: Quantity | list[Quantity] = 500, **filters: Any) -> Table:
        """Each sequence's depth at one or more separations, by default in mas."""
        return as_table(queries.find_limits(self._config, at if isinstance(at, list) else [at], Filters(**filters)))

    def curves(self, **filters: Any) -> Table:
        return as_table(queries.find_curves(self._config, Filters(**filters)))

    def history(self, target: str, motion: tuple[float, float, float] | None = None, **filters: Any) -> Table:
        """`motion` is the star's proper motion in RA and Dec, and its parallax. It fills `meta["comparisons"]`."""
        # SciPy would double the time that a command takes to write a table.
        from paco_stream.store.history import StarMotion, history_of

        found = history_of(self._config, Filters(target=target, **filters), motion and StarMotion(*motion))
        table = as_table(found.detections)
        table.meta["comparisons"] = [vars(each) | {"conclusion": each.conclusion} for each in found.comparisons]
        return table

    def mark(self, detection_id: int, mark: Mark | None, note: str | None = None) -> None:
        with database.writing(self._config) as engine:
            set_mark(engine, int(detection_id), mark, note)


def as_table(found: Rows) -> Table:
    """Dates and times become ISO text, and what is unknown is masked."""
    table = Table()
    for name, kind in found.columns.items():
        values, stored = [plain(row[name]) for row in found.rows], kind if kind in (int, float, bool) else str
        unit = next((unit for pattern, unit in _UNITS.items() if re.search(pattern, name)), None)
        filled = [stored() if value is None else value for value in values]
        table[name] = MaskedColumn(filled, mask=[value is None for value in values], dtype=stored, unit=unit)
    return table
