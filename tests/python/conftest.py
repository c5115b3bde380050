import pytest

import proa


@pytest.fixture(autouse=True)
def seeded():
    proa.random.seed(0)
