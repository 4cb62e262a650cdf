from contextlib import ExitStack
from functools import cache

import pytest

from ane_sim.driver import Driver
from ane_sim.native import NativeEngine
from tb.programs.running import CONFIGS


@pytest.fixture(scope="session")
def drivers():
    """By the configuration's name. Engines are never reset, so each test follows others' jobs."""
    with ExitStack() as stack:
        yield cache(lambda name: Driver(stack.enter_context(NativeEngine(CONFIGS[name]))))
