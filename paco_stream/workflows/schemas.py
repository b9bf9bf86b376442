"""Generates the files in `schemas/` from the models."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import create_model
from sqlalchemy import create_mock_engine
from sqlalchemy.schema import CreateIndex, CreateTable, ExecutableDDLElement

from paco_stream.config import Config
from paco_stream.store.tables import metadata
from paco_stream.store.views import view_definitions
from paco_stream.wire.messages import COMMANDS, TOPICS, Envelope


def schema_files() -> dict[str, str]:
    """The content of each, by name."""
    schemas: dict[str, dict[str, Any]] = {"config": Config.model_json_schema(), "control": COMMANDS.json_schema()}
    for topic, model in TOPICS.items():
        message = create_model(topic, __base__=(model, Envelope), __doc__=model.__doc__)
        schemas[topic] = message.model_json_schema(mode="serialization")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    files = {
        f"{name}.json": json.dumps(dialect | schema, indent=2, ensure_ascii=False) for name, schema in schemas.items()
    }
    return {name: f"{text}\n" for name, text in (files | {"database.sql": _sql()}).items()}


def _sql() -> str:
    dialect, statements = create_mock_engine("sqlite://", print).dialect, []
    for table in metadata.sorted_tables:
        indexes = sorted(table.indexes, key=lambda index: str(index.name))
        elements: list[ExecutableDDLElement] = [CreateTable(table), *map(CreateIndex, indexes)]
        for element in elements:
            lines = str(element.compile(dialect=dialect)).strip().splitlines()
            statements.append("\n".join(line.rstrip() for line in lines) + ";")
    return "\n\n".join([*statements, *(f"{each};" for each in view_definitions(dialect))])


if __name__ == "__main__":
    for name, content in schema_files().items():
        Path(sys.argv[1], name).write_text(content, encoding="utf-8")
