from functools import partial

import pytest

from tests.faults.engines import Dataflow, Topology


@pytest.fixture(params=[Dataflow, Topology], ids=["dataflow", "topology"])
def engine(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def build(request, engine):
    return partial(engine, request.param == "async")
