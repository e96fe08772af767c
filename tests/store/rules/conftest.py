import pytest

from support.pipeline import Pipeline


@pytest.fixture
def lab(app, clock):
    return Pipeline(app, clock)
