"""Commands for the system's administrator."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from paco_stream.cli import options
from paco_stream.errors import InputError, printable


def check(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="The folder to be watched, or a sample file.")
    ] = None,
    config: options.ConfigFile = None,
    data_dir: options.DataDir = None,
    sample: Annotated[Path | None, Option(help="A file as the camera writes it. Default: the newest in DIR.")] = None,
) -> None:
    """Test a configuration, its folders, its database, its sockets and a sample file before the night."""
    from paco_stream.workflows.check import findings

    if folder and folder.is_file():
        folder, sample = None, folder
    failed = False
    for finding in findings(options.configure(config, data_dir), folder, sample):
        print(printable(f"{finding.grade:<8}{finding.subject}: {finding.text}"), flush=True)
        failed |= finding.grade == "FAILED"
    raise Exit(int(failed))


def keys(
    name: Annotated[str | None, Argument(help="A client to make a key for.")] = None,
    control: Annotated[bool, Option("--control", help="It may also set goals and finish sequences.")] = False,
    keys_dir: Annotated[Path | None, Option(help="Default: network.keys_dir.")] = None,
    config: options.ConfigFile = None,
) -> None:
    """Make the daemon's key and those of its clients, and list them. To revoke one, delete its .key file."""
    from paco_stream.wire import keys

    if (folder := keys_dir or options.configure(config).network.keys_dir) is None:
        raise InputError("give --keys-dir, or a --config with network.keys_dir")
    if keys.make_server_key(folder):
        print(f"Made the daemon's key in {folder}.")
    if name:
        secret = keys.make_client_key(folder, name, "control" if control else "watch")
        print(f"Move {secret} to that client, and name it there in network.client_key.")
    for client, right in keys.clients(folder).items():
        print(printable(f"{right:<9}{client}"))
