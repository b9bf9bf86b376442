import pytest

from paco_stream.config import Config
from paco_stream.paco import compile_kernels
from tests.daemons import RunningDaemon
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
