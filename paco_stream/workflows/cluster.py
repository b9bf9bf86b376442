"""Runs tasks on a Dask cluster."""

from collections.abc import Callable, Generator
from itertools import islice
from typing import TypeVar

from paco_stream.errors import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")

_CONNECT_S = 15


def on_cluster(
    address: str, work: Callable[[Task], Result], tasks: list[Task]
) -> Generator[tuple[Task, Result | str], None, None]:
    """Each task as it ends, with its result or why it has none. Dask runs the tasks of a worker that dies again."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("--scheduler needs Dask: install paco-stream with its cluster extra") from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"no Dask scheduler answers at {address}, which must be like tcp://host:8786") from None
    with client:
        # Results are whole maps, so only a few are left waiting on the workers.
        running: dict[object, Task] = {}
        waiting, finished = iter(tasks), as_completed(loop=client.loop)

        def submit_more() -> None:
            for task in islice(waiting, max(2 * sum(client.nthreads().values()) + 2 - len(running), 0)):
                future = client.submit(work, task, pure=False)
                running[future] = task
                finished.add(future)

        submit_more()
        for future in finished:
            try:
                result = future.result()
            except Exception as error:
                result = f"the cluster lost it: {type(error).__name__}: {error}"
            yield running.pop(future), result
            future.release()
            submit_more()
