import pytest

import warplab


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: runs under ./run test --full"))


@pytest.fixture(autouse=True)
def virtual_t4():
    warplab.use("t4")


@pytest.fixture
def a100():
    warplab.use("a100")


@pytest.fixture
def l4():
    warplab.use("l4")
