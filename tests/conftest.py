import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_STEERING = (
    "DTPROBE_DTYPE DTPROBE_SYSROOT DTPROBE_MAX_ALLOC_SIZE ONEDAL_FLOAT32_MATMUL_PRECISION "
    "FORCE_COLOR NO_COLOR"
)


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in _STEERING.split():
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def test_data():
    """Real dumps and recordings that belong to other projects, and so are not in this one."""
    folder = os.environ.get("DTPROBE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DTPROBE_TEST_DATA does not name the folder of real dumps")
    return Path(folder)
