import pytest

import on_hardware
import oracle
import warplab
from warplab.driver.real.card import usable_card
from warplab.driver.virtual.machine import VirtualMachine

collect_ignore = ["with_torch"]  # frontends/test_torch.py runs those
LONGEST = ("test_colab", "test_numba_suite", "test_installs", "test_exercises", "test_lessons", "test_every_lesson")
LONGEST += ("test_a_class", "test_gathering", "test_natively", "test_grading")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")
    parser.addoption("--hardware", action="store_true", help="repeat every clean launch on this computer's GPU")
    parser.addoption("--oracle", action="store_true", help="hold every launch to the plain path")


def pytest_configure(config):
    if config.getoption("--oracle"):
        VirtualMachine.run = oracle.run_every_way
    if config.getoption("--hardware"):
        if not usable_card():
            raise pytest.UsageError("--hardware needs an NVIDIA GPU that works: see `warplab doctor`")
        VirtualMachine.run = on_hardware.run_on_both


def pytest_collection_modifyitems(config, items):
    # First, so that no worker ends alone on one of them.
    items.sort(key=lambda item: (*LONGEST, item.path.stem).index(item.path.stem))
    for marker, option in (("slow", "--full"), ("hardware", "--hardware")):
        for item in () if config.getoption(option) else items:
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=f"{marker}: runs under ./run test {option}"))


@pytest.fixture(autouse=True)
def virtual_t4():
    warplab.use("t4")


@pytest.fixture
def a100():
    warplab.use("a100")


@pytest.fixture
def h100():
    warplab.use("h100")


@pytest.fixture
def l4():
    warplab.use("l4")


@pytest.fixture
def every_way(monkeypatch):
    monkeypatch.setattr(VirtualMachine, "run", oracle.run_every_way)


@pytest.fixture
def one_way(monkeypatch):
    """Even under --oracle, for a test of how a launch is checked."""
    monkeypatch.setattr(VirtualMachine, "run", oracle.run_once)
