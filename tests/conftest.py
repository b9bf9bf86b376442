import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from paco_stream.config import Config
from paco_stream.paco import compile_kernels
from tests.daemons import RunningDaemon
from tests.databases import new_database, postgres_server
from tests.scenes import REAL_DATA, beta_pic


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    """Fills the cache once, so that no daemon under test has to."""
    compile_kernels()


@pytest.fixture(scope="session")
def real_cube():
    if not REAL_DATA:
        pytest.skip("PACO_STREAM_TEST_DATA does not name a folder with the real data")
    return beta_pic()


@pytest.fixture
def config(tmp_path):
    return Config(data_dir=tmp_path / "data")


@pytest.fixture
def daemon(tmp_path):
    """A daemon in its own process, not yet started."""
    running = RunningDaemon(tmp_path)
    yield running
    running.close()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("PACO_STREAM_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH, and PACO_STREAM_CHROMIUM names none")
    with sync_playwright() as playwright:
        yield (running := playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]))
        running.close()


@pytest.fixture(scope="session")
def postgres():
    """The URL of a server of its own on loopback, without a database's name."""
    with postgres_server() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def any_database(request, config):
    """A configuration with an empty database of each kind."""
    if request.param == "sqlite":
        return config
    return config.model_copy(update={"database_url": new_database(request.getfixturevalue("postgres"))})
