import os

import pytest
import spillway
from local_stack import SOURCES, local_stack


@pytest.fixture(scope="session", autouse=True)
def stack():
    """One for all tests. No test runs without it, so none can reach a real account."""
    with local_stack() as folder:
        os.environ["PYTHONPATH"] = SOURCES
        yield folder


@pytest.fixture(scope="session")
def client(stack):
    return spillway.Client()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)
