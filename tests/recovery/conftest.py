import pytest

from tests.recovery.scenes import project


@pytest.fixture
def source():
    return project()
