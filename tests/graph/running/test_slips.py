"""What a newcomer's slips are answered with."""

import pytest

from tests.graph.running.support import chain, logs, side_by_side
from wireloop.cache.memory import InMemoryCache
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.errors import InvalidUpdateError
from wireloop.types import Command


def test_running_a_builder_says_to_compile_it():
    with pytest.raises(AttributeError, match=r"\.compile\(\)"):
        chain(a=logs("a")).invoke({})


@pytest.mark.parametrize(("part", "cls"), [("checkpointer", InMemorySaver), ("cache", InMemoryCache)])
def test_a_class_in_place_of_an_instance_is_refused_at_compile(part, cls):
    with pytest.raises(TypeError, match=rf"Invalid {part} provided.*{cls.__name__}\(\)"):
        chain(a=logs("a")).compile(**{part: cls})


def test_a_saver_whose_own_put_would_never_be_called_is_refused():
    class Encrypting(InMemorySaver):
        def put(self, *arguments):
            pass

    with pytest.raises(NotImplementedError, match=r"put\(\) of Encrypting"):
        chain(a=logs("a")).compile(Encrypting())


def test_a_forgotten_await_is_named(way):
    async def fetch():
        return {}

    with pytest.raises(InvalidUpdateError, match=r"await .*fetch\(\)"):
        way(chain(a=lambda state: fetch()).compile()).invoke({})


@pytest.mark.parametrize("returned", [{"value": 1}, Command(goto="a")])
def test_a_router_that_tries_to_write_is_pointed_to_a_node(returned):
    graph = chain(a=logs("a")).add_conditional_edges("a", lambda state: returned).compile()
    with pytest.raises(InvalidUpdateError, match="A router only names nodes"):
        graph.invoke({})


def test_a_conflict_names_the_nodes_that_wrote_the_key(way):
    graph = side_by_side(a=lambda state: {"value": 1}, b=logs("b"), c=lambda state: {"value": 2}).compile()
    with pytest.raises(InvalidUpdateError, match=r"At key 'value'.*written by 'a', 'c'\."):
        way(graph).invoke({})
