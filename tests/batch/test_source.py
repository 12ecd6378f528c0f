import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from tests.batch import puppets


@pytest.mark.parametrize("name", ["loaded_by_path", "no_such_package.nodes", "tests.loaded_by_path"])
def test_a_graph_from_a_module_that_workers_cannot_import_is_evaluated(monkeypatch, name):
    spec = spec_from_file_location(name, puppets.__file__)
    monkeypatch.setitem(sys.modules, name, module := module_from_spec(spec))
    spec.loader.exec_module(module)
    assert module.dataflow.eval(seeds=[1, 2])["score"] == 3
