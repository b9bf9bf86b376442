"""Reads the configuration's TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from paco_stream.config.sections import Config
from paco_stream.errors import InputError


def load_config(path: Path | None = None, options: Mapping[str, Any] | None = None) -> Config:
    """Reads a file, if any. `options` such as {"instrument.psf": ...} override it where they are not None."""
    try:
        data = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except OSError as error:
        raise InputError(f"cannot read the configuration {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    for name, value in (options or {}).items():
        section, _, key = name.rpartition(".")
        if value is not None and isinstance(table := data.setdefault(section, {}) if section else data, dict):
            table[key] = value.absolute() if isinstance(value, Path) else value
    folder = path.parent.absolute() if path else Path.cwd()
    url, sqlite = data.get("database_url"), "sqlite:///"
    if isinstance(url, str) and url.startswith(sqlite):
        data["database_url"] = f"{sqlite}{folder / url.removeprefix(sqlite)}"
    try:
        return Config.model_validate(data, context=folder)
    except ValidationError as error:
        raise InputError(f"{path or 'options'}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    """One line that names each key at fault."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
        for fault in error.errors()
    )
