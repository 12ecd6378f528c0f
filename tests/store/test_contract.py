"""What every store promises, through its sync and its async methods."""

import asyncio
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http import HTTPMethod, HTTPStatus
from itertools import product
from types import MappingProxyType

import pytest
from langchain_core.embeddings import Embeddings

from tests.postgres import STORES, fresh_location
from wireloop.checkpoint.memory import InMemorySaver
from wireloop.graph import START, StateGraph
from wireloop.store import similarity
from wireloop.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchItem,
    SearchOp,
)
from wireloop.store.filters import compile_filter
from wireloop.store.memory import InMemoryStore
from wireloop.store.postgres import PostgresStore
from wireloop.store.sqlite import SqliteStore

ADA = ("users", "ada")


class Awaiting:
    """Turns each call of a sync method into one of its async form."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        return lambda *args, **options: asyncio.run(getattr(self.store, f"a{name}")(*args, **options))


@pytest.fixture(params=STORES)
def open_store(request, tmp_path):
    opened = []

    def open_one(**options):
        if request.param == "memory":
            return InMemoryStore(**options)
        kind = SqliteStore if request.param == "sqlite" else PostgresStore
        opened.append(kind.from_conn_string(fresh_location(request.param, tmp_path), **options))
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture(params=[lambda store: store, Awaiting], ids=["sync", "async"])
def make(request, open_store):
    return lambda **options: request.param(open_store(**options))


def keys(items):
    return [item.key for item in items]


def letters(texts):
    return [[text.count(letter) for letter in "xyz"] for text in texts]


def test_an_item_is_put_replaced_and_deleted(make):
    store = make()
    assert store.get(ADA, "7") is None
    store.put(ADA, 7, MappingProxyType({"tea": "green"}))
    first = store.get(ADA, "7")
    assert (first.namespace, first.key, first.value) == (ADA, "7", {"tea": "green"})
    assert abs(datetime.now(UTC) - first.created_at) < timedelta(minutes=5)
    assert first.dict()["updated_at"] == first.created_at.isoformat()
    store.put(list(ADA), "7", {})
    second = store.get(ADA, "7")
    assert second.value == {} and second.created_at == first.created_at < second.updated_at
    assert store.search(ADA) == [second]
    store.delete(ADA, "7")
    store.delete(ADA, "7")
    assert store.get(ADA, "7") is None and store.list_namespaces() == []


def test_names_and_values_come_back_exactly(make):
    store, odd = make(), "a\0b\ud83d%_'\"\\é"
    value = {"pair": (1, 2), "set": {3}, 4: 2**70, "text": odd, "when": datetime(2020, 1, 1), "$": b"\0"}
    store.put((odd,), odd + ".", value)
    (found,) = store.search((odd,))
    assert (found.namespace, found.key, repr(found.value)) == ((odd,), odd + ".", repr(value))


def test_changing_a_value_in_place_changes_nothing_stored(make):
    store, nested, flat = make(), {"likes": [{"tea": 1}]}, {"n": 1}
    store.put(ADA, "nested", nested)
    store.put(ADA, "flat", flat)
    nested["likes"][0]["tea"] = flat["n"] = 2
    store.get(ADA, "nested").value["likes"].append("rum")
    for item in store.search(ADA):
        item.value.clear()
    assert store.get(ADA, "nested").value == {"likes": [{"tea": 1}]}
    assert store.get(ADA, "flat").value == {"n": 1}


def test_a_prefix_matches_whole_labels_only(make):
    store = make()
    for namespace in [("u", "1"), ("u", "1", "x"), ("u", "10"), ("U", "1"), ("u", "_"), ("u",)]:
        store.put(namespace, ".".join(namespace), {})
    assert sorted(keys(store.search(("u", "1")))) == ["u.1", "u.1.x"]
    assert keys(store.search(("u", "_"))) == ["u._"]
    assert len(store.search(())) == 6


def test_pages_follow_one_order_with_or_without_a_filter(make, request):
    store = make()
    for n in range(12):
        store.put(ADA, f"{n:02}", {"n": n})
    newest_first = "memory" not in request.node.name
    everything = sorted((f"{n:02}" for n in range(12)), reverse=newest_first)
    assert keys(store.search(ADA)) == everything[:10]
    for filter in (None, {"n": {"$gte": 0}}):
        pages = [store.search(ADA, filter=filter, limit=5, offset=offset) for offset in (0, 5, 10)]
        assert [key for page in pages for key in keys(page)] == everything


def test_a_prefixs_own_items_and_those_below_it_are_paged_together(make, request):
    store, homes = make(), [("u",), ("u", "a"), ("u", "b", "c")]
    for n in range(9):
        store.put(homes[n % 3], str(n), {"n": n})
    store.put(("v",), "other", {"n": 0})
    expected = "036147258" if "memory" in request.node.name else "876543210"
    for filter in (None, {"n": {"$gte": 0}}):
        pages = [store.search(("u",), filter=filter, limit=2, offset=offset) for offset in range(0, 10, 2)]
        assert "".join(key for page in pages for key in keys(page)) == expected


def test_filters(make):
    store = make()
    store.put(ADA, "a", {"n": 1, "kind": "tea", "on": "2024-01-05", "at": {"city": "Oslo"}, "tags": ["x"]})
    store.put(ADA, "b", {"n": 10.5, "kind": "rum", "on": "2025-01-05", "at": "home", "note": "tea"})
    store.put(ADA, "c", {"n": "9", "kind": None})
    store.put(ADA, "d", {"n": "many"})
    for filter, expected in [
        ({"kind": "tea"}, "a"),
        ({"kind": None}, "cd"),
        ({"kind": {"$ne": "tea"}, "n": {"$eq": 10.5}}, "b"),
        ({"n": {"$gt": 1}}, "bc"),
        ({"n": {"$gte": 1, "$lt": 9}}, "a"),
        ({"n": {"$lte": 9}}, "ac"),
        ({"on": {"$gt": "2024-06-01"}}, "b"),
        ({"at": {"city": "Oslo"}}, "a"),
        ({"tags": ("x",)}, "a"),
    ]:
        assert "".join(sorted(keys(store.search(ADA, filter=filter)))) == expected, filter
    with pytest.raises(ValueError, match=r"Unsupported operator '\$in'"):
        store.search(ADA, filter={"n": {"$in": [1]}})


def test_a_filter_finds_what_is_equal_whatever_its_type(make):
    store = make()
    values = [0, -0.0, False, 1, 1.0, True, Decimal(1), 200, HTTPStatus.OK, 0.5, "GET", HTTPMethod.GET, 2**60]
    for n, value in enumerate(values):
        store.put(ADA, n, {"v": value})
    for wanted in values:
        found = store.search(ADA, filter={"v": wanted})
        assert {int(item.key) for item in found} == {n for n, value in enumerate(values) if value == wanted}


def test_namespaces_are_listed_by_pattern_and_depth(make):
    store = make()
    held = [("a", "b", "c"), ("a", "b", "d"), ("a", "x", "c"), ("a-b",), ("z", "c")]
    for namespace in reversed(held):
        store.put(namespace, "1", {})
        store.put(namespace, "2", {})
    assert store.list_namespaces() == held
    assert store.list_namespaces(prefix=("a",)) == held[:3]
    assert store.list_namespaces(prefix=("a", "*", "c")) == [held[0], held[2]]
    assert store.list_namespaces(suffix=("c",), offset=1, limit=1) == [held[2]]
    assert store.list_namespaces(max_depth=1) == [("a",), ("a-b",), ("z",)]


@pytest.mark.parametrize("numpy", [True, False])
def test_a_query_ranks_by_the_best_of_each_items_fields(make, numpy, monkeypatch):
    monkeypatch.setattr(similarity, "_has_numpy", lambda: numpy)
    store = make(index={"embed": letters, "dims": 3, "fields": ["title", "pages[*].text"]})
    store.put(ADA, "skipped", {"title": "x"}, index=False)
    store.put(ADA, "half", {"title": "xy", "other": "x"})
    store.put(ADA, "page", {"title": "z", "pages": [{"text": "y"}, {"text": "xx"}]})
    store.put(ADA, "blank", {"title": "x", "other": "?"}, index=["other"])
    found = store.search(ADA, query="x")
    assert keys(found) == ["page", "half", "blank", "skipped"]
    assert [item.score for item in found] == [1, pytest.approx(0.5**0.5), 0, None]
    assert keys(store.search(ADA, query="x", offset=1, limit=1)) == ["half"]
    assert keys(store.search(ADA, query="x", filter={"title": "xy"})) == ["half"]
    assert store.search(("nobody",), query="x") == []
    store.put(ADA, "page", {"title": "z"})
    assert keys(store.search(ADA, query="x", limit=1)) == ["half"]


def test_langchain_embeddings_embed_a_query_as_a_query(make):
    class Model(Embeddings):
        embed_documents = staticmethod(letters)

        def embed_query(self, text):
            return [0, 1, 0]

    store = make(index={"embed": Model(), "dims": 3})
    store.put(ADA, "x", {"a": "x"})
    store.put(ADA, "y", {"a": "y"})
    assert keys(store.search(ADA, query="x")) == ["y", "x"]


def test_an_async_embedding_function_needs_the_async_methods(open_store):
    async def embed(texts):
        return letters(texts)

    store = open_store(index={"embed": embed, "dims": 3})
    Awaiting(store).put(ADA, "a", {"a": "x"})
    assert Awaiting(store).search(ADA, query="x")[0].score == 1
    with pytest.raises(TypeError, match="use aput and asearch"):
        store.put(ADA, "b", {"a": "x"})


def test_bad_input_is_named_and_stores_nothing(make):
    store = make(index={"embed": letters, "dims": 4})
    for namespace in ["users", (), ("a.b",), ("",), ("users", 7), (["a"],)]:
        with pytest.raises(InvalidNamespaceError):
            store.put(namespace, "k", {}, index=False)
    with pytest.raises(TypeError, match="keeps dicts, not str"):
        store.put(ADA, "k", "text")
    with pytest.raises(ValueError, match=r"of 4 numbers, but gave 1 of \[3\]"):
        store.put(ADA, "k", {"a": "x"})
    with pytest.raises(NotImplementedError, match="ttl="):
        store.put(ADA, "k", {}, ttl=5)
    with pytest.raises(ValueError, match="negative"):
        store.search(ADA, limit=-1)
    assert store.search(()) == []


def test_threads_share_a_store_from_its_first_use(open_store):
    store = open_store()

    def work(n):
        store.put(("all", str(n % 5)), str(n), {"n": n})
        return store.search(("all",), filter={"n": n})[0].key

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(60))) == [str(n) for n in range(60)]


def test_a_batch_reads_what_was_there_before_it_and_embeds_its_puts_in_one_call(make):
    calls = []
    store = make(index={"embed": lambda texts: calls.append(texts) or letters(texts), "fields": ["a", "b"]})
    store.put(ADA, "old", {"n": 0})
    puts = [
        PutOp(ADA, "xy", {"a": "x", "b": "y"}),
        PutOp(ADA, "old", None),
        PutOp(("more",), "z", {"a": "z"}),
    ]
    reads = [GetOp(ADA, "old"), SearchOp(()), ListNamespacesOp((MatchCondition("suffix", ("ada",)),))]
    *nothing, item, found, namespaces = store.batch(iter([*puts, *reads]))
    assert (nothing, item.value, keys(found), namespaces) == ([None] * 3, {"n": 0}, ["old"], [ADA])
    assert calls == [["x", "y", "z"]]
    by_y, by_z = store.batch([SearchOp((), query="y"), SearchOp((), query="z")])
    assert (keys(by_y), keys(by_z), by_y[0].score) == (["xy", "z"], ["z", "xy"], pytest.approx(1))


def test_the_last_put_of_a_batch_wins_and_a_bad_batch_stores_nothing(make):
    store = make()
    store.batch([PutOp(ADA, "k", {"n": 1}), PutOp(ADA, "k", None), PutOp(ADA, "k", {"n": 2})])
    for bad in (PutOp(ADA, "k", "text"), "no operation"):
        with pytest.raises(TypeError):
            store.batch([PutOp(ADA, "k", {"n": 3}), bad])
    assert store.get(ADA, "k").value == {"n": 2}


def test_a_filter_finds_old_items_behind_many_new_ones_that_fail_it(make):
    store = make()
    for n in range(20):
        store.put(ADA, str(n), {"n": {"m": n}})
    assert sorted(keys(store.search(ADA, filter={"n": {"m": {"$lt": 2}}}, limit=2))) == ["0", "1"]


def test_every_store_orders_and_equates_as_python_does(open_store):
    texts = ["", "a", "a\0", "é", "\ud800", "7", "-1e3", "nan", "2027-01-02T03:04:05", "2027-01-02T03:04:06"]
    numbers = [0, -0.0, True, -1, -1.5, 7, 2**53, 2**53 + 1, 2**70, float("inf"), float("-inf"), float("nan")]
    texts += ["a\0b", "a\1", "ab", "Infinity", " 7"]
    numbers[:0] = [2, 2.5, 2.0000001, -2, 5e-324, -5e-324, 1e300]
    fields, store = [*texts, *numbers, None, [7], Decimal(7)], open_store()
    store.batch([PutOp(ADA, str(n), {"before": "f", "f": field}) for n, field in enumerate(fields)])
    for operator, operand in product(("$eq", "$ne", "$gt", "$gte", "$lt", "$lte"), [*texts, *numbers[:-1]]):
        passes = compile_filter(wanted := {"f": {operator: operand}})
        expected = {str(n) for n, field in enumerate(fields) if passes({"f": field})}
        assert set(keys(store.search(ADA, filter=wanted, limit=99))) == expected, wanted


def test_a_large_batch_is_stored_whole_and_in_order(make):
    store = make()
    store.put(ADA, "0", {"n": "old"})
    born = store.get(ADA, "0").created_at
    store.batch([PutOp(ADA, str(n % 300), {"n": n} if n != 450 else None) for n in range(600)])
    found = {item.key: item.value["n"] for item in store.search(ADA, limit=999)}
    assert found == {str(n % 300): n for n in range(300, 600) if n != 450}
    assert store.get(ADA, "0").created_at == born


def test_pages_of_namespaces_follow_the_order_of_their_tuples(make):
    labels = ["a", "a\0", "a b", "a-", "a/", "é", "\ud800", "\U0001f600"]
    store, held = make(), sorted([*product(labels), *product(labels, labels[:2])])
    store.batch([PutOp(namespace, "k", {}) for namespace in reversed(held)])
    pages = [store.list_namespaces(limit=5, offset=offset) for offset in range(0, len(held), 5)]
    assert [namespace for page in pages for namespace in page] == held
    assert store.list_namespaces(prefix=("a",), limit=2) == [("a",), ("a", "a")]


def test_reading_a_bad_namespace_is_refused_and_a_list_is_as_good_as_a_tuple(make):
    store = make()
    store.put(ADA, "k", {"n": 1})
    assert store.search(["users"]) == [store.get(list(ADA), "k")] != [None]
    for read in (store.search, lambda namespace: store.get(namespace, "k")):
        with pytest.raises(InvalidNamespaceError):
            read("users")


def test_an_item_can_be_pickled_and_given_other_times(make):
    store = make()
    store.put(ADA, "k", {"n": 1})
    item = pickle.loads(pickle.dumps(store.get(ADA, "k")))
    assert item == store.get(ADA, "k")
    item.updated_at = datetime(2020, 1, 1, tzinfo=UTC)
    assert item.dict()["updated_at"] == "2020-01-01T00:00:00+00:00" != item.dict()["created_at"]


def test_a_listing_follows_puts_and_deletes(make):
    store = make()
    for labels in (("a", "b"), ("a-b",), ("a",)):
        store.put(labels, "k", {})
        assert labels in store.list_namespaces()
    store.delete(("a", "b"), "k")
    assert store.list_namespaces() == [("a",), ("a-b",)]


@pytest.mark.parametrize("wrap", [lambda store: store, Awaiting], ids=["sync", "async"])
def test_a_store_of_ones_own_needs_only_batch(wrap):
    class Own(BaseStore):
        inner = InMemoryStore()

        def batch(self, ops):
            return self.inner.batch(ops)

        async def abatch(self, ops):
            return self.batch(ops)

    store = wrap(Own())
    for n in range(3):
        store.put(ADA, n, {"n": n})
    store.delete(ADA, 0)
    assert (store.get(ADA, 0), store.get(ADA, 1).value) == (None, {"n": 1})
    assert keys(store.search(("users",), filter={"n": 2}, limit=1)) == ["2"]
    assert store.list_namespaces(prefix=("users",), max_depth=1) == [("users",)]


class Logging:
    def batch(self, ops):
        self.log += [f"batch {type(op).__name__}" for op in ops]
        return super().batch(ops)

    async def abatch(self, ops):
        self.log += [f"abatch {type(op).__name__}" for op in ops]
        return await super().abatch(ops)


class Wrapping:
    def put(self, namespace, key, value):
        super().put(namespace, key, {"wrapped": value})

    async def aput(self, namespace, key, value):
        await super().aput(namespace, key, {"wrapped": value})

    def get(self, namespace, key):
        return super().get(namespace, key).value["wrapped"]

    async def aget(self, namespace, key):
        return (await super().aget(namespace, key)).value["wrapped"]


@pytest.mark.parametrize(("wrap", "method"), [(lambda store: store, "batch"), (Awaiting, "abatch")])
@pytest.mark.parametrize(("kind", "place"), [(InMemoryStore, ()), (SqliteStore, (":memory:",))])
def test_a_subclass_sees_each_call_once_in_its_method_and_once_in_its_batch(kind, place, wrap, method):
    class Wrapped(Wrapping, kind):
        pass

    class Logged(Logging, Wrapped):
        pass

    with Logged(*place) as own:
        own.log, store = [], wrap(own)
        store.put(ADA, "k", {"n": 1})
        assert store.get(ADA, "k") == {"n": 1}
        assert [item.value for item in store.search(ADA)] == [{"wrapped": {"n": 1}}]
        assert store.list_namespaces() == [ADA]
        store.delete(ADA, "k")
    assert own.log == [f"{method} {op}Op" for op in ("Put", "Get", "Search", "ListNamespaces", "Put")]


def test_puts_keep_their_order_while_the_clock_stands_still(make, request, monkeypatch):
    monkeypatch.setattr("wireloop.store.sql.time", lambda: 1.8e9)
    store = make()
    store.batch([PutOp(ADA, key, {}) for key in "bca"])
    store.put(ADA, "d", {})
    assert "".join(keys(store.search(ADA))) == ("bcad" if "memory" in request.node.name else "dacb")


def test_the_largest_limit_asks_for_all_the_rest(make):
    store = make()
    store.batch([PutOp(ADA, str(n), {"n": n}) for n in range(3)])
    assert len(store.search(ADA, limit=sys.maxsize, offset=1)) == 2
    assert len(store.search(ADA, filter={"n": {"$ne": 0}}, limit=sys.maxsize, offset=1)) == 1


def test_a_store_in_memory_can_be_pickled_into_one_of_its_own():
    store = InMemoryStore(index={"embed": letters})
    store.put(ADA, "a", {"a": "x"})
    copy = pickle.loads(pickle.dumps(store))
    copy.put(ADA, "b", {"a": ["y"]})
    assert (keys(store.search(ADA)), keys(copy.search(ADA, query="y"))) == (["a"], ["b", "a"])


@pytest.mark.parametrize(
    ("path", "texts"),
    [
        ("$", ['{"a": {"b": 1}, "c": ["p", "q"]}']),
        ("a.b", ["1"]),
        ("c[-1]", ["q"]),
        ("c[2]", []),
        ("{a.b, c[0], missing}", ["1", "p"]),
        ("a.*", ["1"]),
        ("c", ['["p", "q"]']),
    ],
)
def test_a_path_picks_the_texts_to_embed(path, texts):
    assert similarity.Index({"embed": letters}).texts({"c": ["p", "q"], "a": {"b": 1}}, [path]) == texts


def test_items_are_of_the_public_classes_and_may_be_kept_in_a_saved_state(open_store):
    store = open_store()
    store.put(ADA, "pet", {"names": ["Rex"]})
    items = [store.get(ADA, "pet"), *store.search(ADA)]
    items[1].score = 0.5
    builder = StateGraph(dict).add_node("recall", lambda _: {"items": items}).add_edge(START, "recall")
    graph, config = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    graph.invoke({}, config)
    kept = graph.get_state(config).values["items"]
    assert [*map(type, items)] == [*map(type, kept)] == [Item, SearchItem]
    assert (kept, kept[0].namespace, kept[1].score) == (items, ADA, 0.5)
