import collections
import dataclasses
import datetime
import json
import subprocess
import sys
import threading
import types

import msgpack
import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from tests.checkpoint.values import EXAMPLES, Box, anything, exactly, storable
from tests.fuzzing import seeded
from wireloop.checkpoint import register_codec
from wireloop.checkpoint.codec import dumps, freeze, loads, matches, thaw, to_json
from wireloop.checkpoint.errors import DamagedJournalError, UnreadableValueError, UnstorableValueError
from wireloop.checkpoint.packing import seal
from wireloop.errors import JournalError
from wireloop.types import Command, Send


@pytest.mark.parametrize("name", EXAMPLES)
def test_value_comes_back_exactly_and_can_be_shown_as_json(name):
    assert exactly(loads(dumps(EXAMPLES[name]))) == exactly(EXAMPLES[name])
    json.dumps(to_json(freeze(EXAMPLES[name])), allow_nan=False)


@pytest.mark.parametrize("number", [2**63 - 1, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 2**200])
def test_a_models_integer_field_comes_back_whatever_its_size(number):
    class Account(pydantic.BaseModel):
        id: int

    account = Account(id=number)
    assert loads(dumps(account)).id == thaw(freeze(account)).id == number


def test_messages_commands_and_validated_fields_come_back():
    class Page(pydantic.BaseModel):
        url: pydantic.HttpUrl
        key: pydantic.SecretStr
        seen: pydantic.AwareDatetime

    page = Page(url="https://example.org/a", key="hunter2", seen="2024-01-01T00:00:00+02:00")
    message = AIMessage("hi", id="1", tool_calls=[{"name": "f", "args": {"x": (1,)}, "id": "c"}])
    for value in (page, message, message.text, Command(update={"a": 1}, goto=[Send("b", (2,))])):
        assert exactly(loads(dumps(value))) == exactly(value)
    assert "hunter2" not in json.dumps(to_json(freeze(page)))


@seeded()
@given(storable, storable)
def test_a_value_matches_no_tree_but_its_own(value, other):
    assert not matches(value, freeze(other)) or dumps(value) == dumps(other)


@pytest.mark.parametrize(
    ("value", "other"),
    [
        ({(1, 2): "wall", 3: [4]}, {(1, 2): "wall", 3: [4.0]}),
        ({(1, 2): "wall"}, {(True, 2): "wall"}),
        ({1: 0, 2: 0}, {2: 0, 1: 0}),
        ({"$": "tuple", "v": [1]}, (1,)),
        ((1,), [1]),
    ],
)
def test_a_value_with_tuples_or_odd_keys_matches_just_its_own_tree(value, other):
    assert matches(value, freeze(value))
    assert not matches(value, freeze(other))
    assert not matches(other, freeze(value))


@pytest.mark.parametrize(
    "change",
    [
        lambda message: message.additional_kwargs.update(a=1),
        lambda message: message.tool_calls.append({}),
        lambda message: message.response_metadata["usage"].append(2),
        lambda message: vars(message).update(additional_kwargs=[]),
        lambda message: vars(message).update(tool_calls=None),
        lambda message: vars(message).update(name=""),
        lambda message: vars(message).update(content=message.text),
        lambda message: vars(message).update(other=None),
        lambda message: vars(message).pop("name"),
        lambda message: setattr(message, "name", None),
        lambda message: setattr(message, "extra", 1),
    ],
)
def test_any_change_to_a_message_is_noticed_and_stays_its_own(change):
    message = AIMessage("hi", id="1", response_metadata={"usage": [1]})
    tree = freeze(message)
    changed = thaw(tree)
    assert matches(changed, tree)
    change(changed)
    assert not matches(changed, tree)
    assert not matches(message, freeze(changed))
    assert exactly(loads(dumps(changed))) == exactly(changed)
    assert exactly(thaw(tree)) == exactly(message)


def test_an_object_that_lacks_a_field_comes_back_without_it():
    class Draft(pydantic.BaseModel):
        title: str
        pages: int

    box = Box(1)
    del box.content
    for value in (Draft.model_construct(title="a"), box):
        assert vars(loads(dumps(value))) == vars(value)


def test_classes_of_one_name_are_told_apart_by_their_fields_in_a_new_process():
    program = (
        "import dataclasses, sys; from wireloop.checkpoint.codec import dumps, loads\n"
        "a, b = (dataclasses.make_dataclass('Reply', [(name, int, 0)]) for name in 'ab')\n"
    )
    write = "sys.stdout.buffer.write(dumps([a(1), b(2)]))"
    read = "dumps(b(0)); assert loads(sys.stdin.buffer.read()) == [a(1), b(2)]"
    data = subprocess.check_output([sys.executable, "-c", program + write])
    subprocess.run([sys.executable, "-c", program + read], input=data, check=True)


def test_a_loaded_array_can_be_written_to():
    array = loads(dumps(numpy.zeros(2)))
    array[0] = 1
    assert array.tolist() == [1, 0]


@seeded()
@given(storable)
def test_any_supported_value_comes_back_exactly(value):
    assert exactly(loads(dumps(value))) == exactly(value)


@seeded()
@given(anything)
def test_any_value_comes_back_exactly_or_is_refused(value):
    try:
        data = dumps(value)
    except UnstorableValueError as refusal:
        assert "register_codec" in str(refusal)
    else:
        assert exactly(loads(data)) == exactly(value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"handles": [threading.Lock()]}, r"""db\["handles"\]\[0\] from node 'open'.*_thread.lock"""),
        (Box({1: (0, len)}), r"db\.content\[1\]\[1\] .*builtin_function"),
        (collections.deque([0, object()]), r"db\[1\] .*object"),
        ([collections.defaultdict(lambda: 1)], r"db\[0\].*defaultdict.*lambda"),
        (msgpack.Timestamp(1), "Timestamp"),
        ([AIMessage("", response_metadata={"a": len})], r"""db\[0\]\.response_metadata\["a"\]"""),
        (pydantic.create_model("Odd", **{"~form": (str, "a")})(), "starts with '~'"),
        (numpy.ma.array([1]), "MaskedArray"),
    ],
)
def test_refusal_names_the_path_the_type_and_the_node(value, message):
    with pytest.raises(UnstorableValueError, match=message):
        freeze(value, "db", "open")


def test_a_dataclass_whose_content_is_not_in_its_fields_is_refused():
    @dataclasses.dataclass
    class Table(dict):
        name: str

    with pytest.raises(UnstorableValueError, match="Table"):
        dumps(Table("a"))


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}, Box])
def test_nesting_is_stored_up_to_its_limit_and_refused_beyond(wrap):
    value = None
    for _ in range(95):
        value = wrap(value)
    assert loads(dumps(value)) == value
    for _ in range(5000):
        value = wrap(value)
    with pytest.raises(UnstorableValueError, match="nested more than 200"):
        dumps(value)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(UnstorableValueError, match="contains itself"):
        dumps(loop)


def test_classes_made_by_one_factory_stay_apart():
    def factory():
        @dataclasses.dataclass
        class Local:
            n: int

        return Local

    first, second = factory(), factory()
    assert loads(dumps([first(1), second(2)])) == [first(1), second(2)]


SCRIPT = """
import dataclasses, sys
from wireloop.checkpoint.codec import dumps, loads
@dataclasses.dataclass
class Top:
    n: int
def make():
    @dataclasses.dataclass
    class Local:
        top: Top
    return Local
Local = make()
if __name__ == "__main__":
    print(dumps(Local(Top(1))).hex())
"""


def test_classes_of_a_script_are_found_by_a_process_that_imports_it(tmp_path):
    (tmp_path / "app.py").write_text(SCRIPT)
    data = subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, text=True).strip()
    check = f"from app import *; assert loads(bytes.fromhex('{data}')) == Local(Top(1))"
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


@pytest.fixture
def deploy(monkeypatch):
    """Replaces the module `deployed` with new source, as a new release would."""

    def deploy(source):
        module = types.ModuleType("deployed")
        monkeypatch.setitem(sys.modules, "deployed", module)
        exec("import dataclasses, typing, pydantic, enum\n" + source, vars(module))
        return module

    return deploy


HEADS = [
    "@dataclasses.dataclass\nclass Item:",
    "@dataclasses.dataclass(slots=True)\nclass Item:",
    "class Item(typing.NamedTuple):",
    "class Item(pydantic.BaseModel):",
]


@pytest.mark.parametrize("head", HEADS)
def test_a_field_added_since_gets_its_default_or_is_named(deploy, head):
    data = dumps(deploy(f"{head}\n a: int").Item(a=1))
    assert deploy(f"{head}\n a: int\n b: int = 5").Item(a=1, b=5) == loads(data)
    deploy(f"{head}\n a: int\n b: int")
    with pytest.raises(UnreadableValueError, match="gained the field 'b'"):
        loads(data)


def test_initialisers_and_validators_do_not_run_again(deploy):
    module = deploy(
        "@dataclasses.dataclass\nclass A:\n n: int\n def __post_init__(self): self.n += 1\n"
        "class B(pydantic.BaseModel):\n n: typing.Annotated[int, pydantic.AfterValidator(lambda n: n + 1)]"
    )
    assert [item.n for item in loads(dumps([module.A(1), module.B(n=1)]))] == [2, 2]


def test_a_deleted_class_is_named_with_its_path(deploy):
    data = dumps({"items": [deploy(f"{HEADS[0]}\n a: int").Item(1)]})
    deploy("")
    with pytest.raises(UnreadableValueError, match=r'cart\["items"\]\[0\].*deployed.Item, is not loaded'):
        loads(data, "cart")


def test_a_deleted_class_is_named_with_its_path_through_models(deploy):
    item = deploy(f"{HEADS[0]}\n a: int").Item(1)
    data = dumps([AIMessage(""), AIMessage("", response_metadata={"a": item})])
    deploy("")
    with pytest.raises(UnreadableValueError, match=r'chat\[1\]\.response_metadata\["a"\].*is not loaded'):
        loads(data, "chat")


@pytest.mark.parametrize(
    "tag", ["this:d", "builtins:print", "builtins:dict", "subprocess:Popen", "subprocess:Popen#0"]
)
def test_stored_data_cannot_import_a_module_or_call_a_function(tag, capsys):
    with pytest.raises(UnreadableValueError):
        thaw({"$": tag, "v": {"args": "true"}})
    assert "this" not in sys.modules
    assert capsys.readouterr().out == ""


def test_a_registered_codec_stores_a_class_of_the_users():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    register_codec(Money, lambda money: (money.cents,), lambda parts: Money(*parts), name="money")
    restored = loads(dumps(Money(5)))
    assert (type(restored), restored.cents) == (Money, 5)
    with pytest.raises(UnreadableValueError, match="codec 'unheard of'"):
        thaw({"$": "!unheard of", "v": 1})


def test_every_flipped_or_missing_byte_is_noticed():
    data = dumps(EXAMPLES["dataclasses"])
    for index in range(len(data)):
        for damaged in (data[:index], data[:index] + bytes([data[index] ^ 16]) + data[index + 1 :]):
            with pytest.raises(DamagedJournalError):
                loads(damaged)


@seeded()
@given(
    st.sampled_from(list(EXAMPLES.values())), st.integers(0, 500), st.binary(max_size=4), st.integers(0, 4)
)
def test_nonsense_with_a_right_checksum_gives_a_value_or_our_own_error(value, start, noise, dropped):
    data = dumps(value)[:-4]
    start %= len(data)
    try:
        loads(seal(data[:start] + noise + data[start + dropped :]))
    except JournalError as error:
        assert str(error).startswith(("Cannot read", "Stored bytes are damaged"))


def test_a_model_with_a_field_named_like_the_tag_comes_back():
    odd = pydantic.create_model("Odd", **{"$": (list, ...), "v": (tuple, ())})(**{"$": [(1,)]})
    vars(odd)[(1, 2)] = {3}
    back = loads(dumps(odd))
    assert (vars(back), back.model_fields_set) == ({"$": [(1,)], "v": (), (1, 2): {3}}, {"$"})


@pytest.mark.parametrize("zone", [None, datetime.UTC, datetime.timezone(datetime.timedelta(0), "UTC")])
@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_keeps_its_fold_and_its_very_zone(zone, fold):
    moment = datetime.datetime(1, 1, 1, 0, 0, 0, 5, zone, fold=fold)
    assert repr(loads(dumps([moment, moment.timetz()]))) == repr([moment, moment.timetz()])
