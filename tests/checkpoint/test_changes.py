import copy
import random

import numpy
import pytest
from hypothesis import given

from tests.checkpoint.values import storable
from tests.fuzzing import seeded
from wireloop.checkpoint.changes import EXTEND, apply, patched
from wireloop.checkpoint.codec import freeze
from wireloop.checkpoint.diffing import diff, revision
from wireloop.checkpoint.packing import pack, unpack

ITEMS = [{"id": n, "text": f"{n:>200}"} for n in range(100)]
TABLE = {f"key {n}": item for n, item in enumerate(ITEMS)}


@pytest.fixture(params=["to a tree", "to a live value"], scope="module")
def patch_for(request):
    if request.param == "to a tree":
        return lambda old, new: diff(freeze(old), freeze(new))
    return lambda old, new: revision(freeze(old), new, "value", None)


@seeded()
@given(old=storable, new=storable)
def test_a_patch_turns_any_tree_into_any_other(patch_for, old, new):
    for before, after in (
        (old, new),
        ([old, *ITEMS[:2]], [*ITEMS[:2], new]),
        ({"a": old, **TABLE}, {**TABLE, "a": new}),
    ):
        patch, before = patch_for(before, after), freeze(before)
        untouched = pack(before)
        assert pack(patched(before, patch)) == pack(freeze(after))
        assert pack(before) == untouched


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ITEMS, [*ITEMS, 1]),
        (ITEMS, [1, *ITEMS]),
        (ITEMS, [*ITEMS[1:], 1]),
        (ITEMS, ITEMS[:40] + ITEMS[41:]),
        (ITEMS, [*ITEMS[:7], {**ITEMS[7], "id": 7.0}, *ITEMS[8:]]),
        ({"log": {"items": ITEMS}}, {"log": {"items": [*ITEMS, 1]}}),
        (TABLE, {**TABLE, "new": 1}),
        (TABLE, {key: TABLE[key] for key in sorted(TABLE, key=lambda key: key == "key 3")}),
        (tuple(ITEMS), (*ITEMS, 1)),
        (dict(enumerate(ITEMS)), dict(enumerate([*ITEMS, 1]))),
        (set(range(5000)), set(range(5001))),
        ("x" * 9000, "x" * 9000 + "y"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_small_change_to_a_large_value_is_a_small_patch(patch_for, old, new):
    patch = patch_for(old, new)
    assert len(pack(patch)) < 80
    assert pack(patched(freeze(old), patch)) == pack(freeze(new))


def rows(seed, count=400):
    rng = random.Random(seed)
    return [{"id": n, "text": rng.randbytes(60).hex(), "score": rng.random()} for n in range(count)]


ROWS, OTHER_ROWS = rows(1), rows(2)
NUMBERS = [row["score"] for row in rows(3, 4000)]
LOG = "a long line of the log\n" * 10_000


@pytest.mark.parametrize(
    ("old", "new", "share"),
    [
        (ROWS, random.Random(1).sample(ROWS, len(ROWS)), 0.1),
        (ROWS, [*ROWS[100:], *OTHER_ROWS[:100]], 0.26),
        (ROWS, [*OTHER_ROWS[:100], *ROWS], 0.22),
        (ROWS, [{**row, "score": 0.5} for row in ROWS], 0.25),
        (ROWS, [{**row, "id": float(row["id"])} for row in ROWS], 0.25),
        (ROWS, [*ROWS[:200], dict(reversed(ROWS[200].items())), *ROWS[201:]], 0.01),
        (NUMBERS, [*NUMBERS[7:], *[0.5] * 7], 0.01),
        ([0] * 9000, [int(n % 1000 == 7) for n in range(9000)], 0.03),
        ([0.0] * 9000, [-0.0 if n == 50 else 0.0 for n in range(9000)], 0.01),
        ([float("nan"), *ROWS], [float("nan"), *ROWS, 1], 0.01),
        ([LOG, *ROWS[:40]], [f"{LOG}more", *OTHER_ROWS[:40]], 0.03),
        (
            {"log": LOG} | {f"metric {n}": n for n in range(50)},
            {"log": f"{LOG}more"} | {f"metric {n}": -n - 1 for n in range(50)},
            0.01,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_patch_to_a_long_value_holds_little_more_than_what_is_new(patch_for, old, new, share):
    patch = patch_for(old, new)
    assert len(pack(patch)) < share * len(pack(freeze(new)))
    assert pack(patched(freeze(old), patch)) == pack(freeze(new))


def test_a_patch_turns_any_long_list_into_any_edit_of_it(patch_for):
    rng, old = random.Random(3), [*ROWS[:60]]
    choices = [
        0,
        False,
        0.0,
        -0.0,
        1,
        True,
        float("nan"),
        [],
        {"a": 1, "b": 1},
        {"b": 1, "a": True},
        *ROWS[:9],
    ]
    for _ in range(600):
        start, other = rng.randrange(len(old) + 1), rng.randrange(len(old) + 1)
        added = rng.choice([old[other : other + 9], rng.choices(choices, k=rng.randrange(20))])
        new = copy.deepcopy(old[:start] + added + old[start + rng.randrange(16) :])
        assert pack(patched(old, patch_for(old, new))) == pack(new)
        old = new


TEXT = random.Random(1).randbytes(50_000).hex()
GRID = numpy.frombuffer(TEXT.encode(), numpy.uint8).reshape(100, -1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TEXT, f"new {TEXT}"),
        (TEXT, f"{TEXT[100:]} new"),
        (TEXT, TEXT[:777] + "\N{SNOWMAN}" + TEXT[790:]),
        (TEXT.encode(), TEXT[:-5].encode()),
        (GRID, GRID + (numpy.arange(GRID.size).reshape(GRID.shape) % 40_000 == 7)),
        (GRID, numpy.vstack([GRID, GRID[0]])),
        (GRID, GRID.reshape(-1).view(numpy.int8)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_edit_to_a_long_text_or_an_array_stores_little_more_than_the_edit(patch_for, old, new):
    patch = patch_for(old, new)
    assert len(pack(patch)) < 1200
    assert pack(patched(freeze(old), patch)) == pack(freeze(new))


def test_several_edits_to_a_long_text_store_little_more_than_the_edits():
    rng = random.Random(5)
    for _ in range(20):
        new = TEXT
        for _ in range(6):
            start = rng.randrange(len(new))
            new = new[:start] + "z" * rng.randrange(200) + new[start + rng.randrange(200) :]
        patch = diff(TEXT, new := f"{new}more")
        assert len(pack(patch)) < 6000
        assert patched(TEXT, patch) == new


@pytest.mark.parametrize("wrap", [dict, lambda fields: [*fields.values()]], ids=["dicts", "lists"])
def test_a_change_deep_in_long_values_is_searched_for_once(patch_for, wrap, monkeypatch):
    old, new, packed = 1, 2, []
    for _ in range(14):
        fields = {f"field {n}": f"{n:>80}" for n in range(17)}
        old, new = wrap(fields | {"child": old}), wrap(fields | {"child": new})
    monkeypatch.setattr("wireloop.checkpoint.diffing.pack", lambda tree: packed.append(1) or pack(tree))
    assert patched(old, patch_for(old, new)) == new
    assert len(packed) < 14 * 10


def test_big_integers_that_were_read_from_storage_are_not_stored_again():
    hashes = [2**70 + n for n in range(100)]
    old = unpack(pack(hashes))
    assert revision(old, [*hashes, 1], "value", None) == [EXTEND, [1]]
    assert pack(patched(old, revision(old, [1, *hashes[1:]], "value", None))) == pack([1, *hashes[1:]])


def test_a_patch_turns_any_long_text_into_any_edit_of_it():
    rng, old = random.Random(2), "ab" * 1000
    for _ in range(500):
        start = rng.choice([0, len(old), rng.randrange(len(old))])
        new = (
            old[:start]
            + rng.choice(["a", "ab", "\ud800c"]) * rng.randrange(90)
            + old[start + rng.randrange(99) :]
        )
        assert patched(old, diff(old, new)) == new
        old = new


def edit(value, rng):
    """Change one random place in a nest of lists and dicts."""
    places = list(value) if isinstance(value, dict) else range(len(value))
    place = rng.choice(places) if places else None
    if place is not None and isinstance(value[place], list | dict) and rng.random() < 0.7:
        edit(value[place], rng)
    elif place is not None and rng.random() < 0.2:
        del value[place]
    else:
        new = rng.choice([[], {}, "x" * rng.randrange(120), 1, 1.0, True])
        if isinstance(value, dict):
            value[str(rng.randrange(9))] = new
        else:
            value.insert(rng.choice([len(value), rng.randint(0, len(value))]), new)


def test_patching_in_place_never_changes_a_tree_that_was_shared():
    rng = random.Random(1)
    value, holder, owned, shared = {}, {"key": {}}, {}, []
    for _ in range(1500):
        edit(value, rng)
        apply(holder, "key", diff(holder["key"], copy.deepcopy(value)), owned)
        assert pack(holder["key"]) == pack(value)
        if rng.random() < 0.1:
            owned.clear()
            shared.append((holder["key"], pack(value)))
    assert all(pack(tree) == data for tree, data in shared)


def test_a_revision_gives_exactly_the_tree_of_a_value_that_was_changed_in_place():
    rng = random.Random(4)
    value = {"rows": copy.deepcopy(ITEMS[:20]), "table": copy.deepcopy(TABLE), "pair": (1, [2])}
    for _ in range(1500):
        old = freeze(value)
        for _ in range(rng.randrange(3)):
            edit(value[rng.choice(["rows", "table"])], rng)
        if rng.random() < 0.1:
            value["pair"][1].append(rng.choice([1, True, {1: 1}, {"$": 1}]))
        untouched = pack(old)
        patch = revision(old, value, "value", None)
        assert pack(patched(old, patch)) == pack(freeze(value))
        assert len(pack(patch)) < len(untouched) / 10
        assert pack(old) == untouched
