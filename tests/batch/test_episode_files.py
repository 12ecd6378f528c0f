import pytest

from wireloop.batch import EvalError, episode_files
from wireloop.batch.episode_files import read_rows

ROWS = [
    {"seed": 1, "question": "Café", "heat": 0.5, "hard": True},
    {"seed": 2, "question": "why", "heat": -1.25, "hard": False},
]
CLEAN = "seed,question,heat,hard\n1,Café,0.5,true\n2,why,-1.25,false\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="episodes.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(tmp_path / name))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        "\n" + CLEAN.replace("\n", "\n  \n") + ",,,\n",
        CLEAN.replace("true", "TRUE").replace("false", "False"),
        "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert repr(read(content, "EPISODES.CSV")) == repr(ROWS)


def test_a_column_of_text_keeps_its_odd_number_as_text(read):
    assert [row["answer"] for row in read("answer\nParis\n42\nnull and void\n")] == [
        "Paris",
        "42",
        "null and void",
    ]


def test_a_column_marked_as_text_keeps_its_leading_zeros(read):
    assert read("zip:text\n007\n123\n") == [{"zip": "007"}, {"zip": "123"}]


def test_cells_may_hold_json_line_breaks_or_nothing(read):
    rows = read('goal,note\n"[1, 2]","a;b\nc"\n"{""x"": 1}",\n')
    assert rows == [{"goal": [1, 2], "note": "a;b\nc"}, {"goal": {"x": 1}}]


def test_a_cell_may_be_as_long_as_a_document(read):
    assert read("text\n" + "x" * 1_000_000) == [{"text": "x" * 1_000_000}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("heat;seed\n0,5;1\n1,5;2\n", "line 2: column 'heat'.*'0,5'"),
        ("seed\n1\n#N/A\n3\n", "line 3: column 'seed'.*'#N/A'"),
        ('seed\n1\n"3,000"\n', "line 3: column 'seed'.*'3,000'"),
        ("seed,heat\n1,0,5\n", "line 2 has 3 cells"),
        ("seed,heat\n1\n", "line 2 has 1 cells"),
        ("My episodes\n\nseed,heat\n1,2\n", "first row must name every column"),
        ("seed,seed\n1,2\n", "'seed' twice"),
        ('seed,text\n1,"open\n2,b\n', "line 2 is not CSV"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_place(read, content, message):
    with pytest.raises(EvalError, match=message):
        read(content)


def test_json_lines_may_have_a_mark_blank_lines_and_unusual_line_breaks_in_text(read):
    rows = read('\ufeff{"a": 1}\r\n\r\n  \n{"a": "x\u2028y"}', "e.jsonl")
    assert rows == [{"a": 1}, {"a": "x\u2028y"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2 3}\n', "line 2, column 9: not valid JSON"),
        ('[{"a": 1}]', "line 1 is a list"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        ("[" * 100_000, "nests deeper"),
    ],
    ids=["syntax", "array", "repeated key", "deep"],
)
def test_bad_json_lines_are_refused_with_the_line(read, content, message):
    with pytest.raises(EvalError, match=message):
        read(content, "e.jsonl")


def test_numbers_in_quotes_stay_text_and_are_pointed_out(read, caplog):
    assert read('{"seed": "1", "id": "1", "q": "1"}\n{"seed": "2", "q": "b"}', "e.jsonl")[1]["seed"] == "2"
    assert caplog.messages[0].endswith("numbers in quotes, which stay text: seed.")


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(episode_files, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(EvalError, match="more than 100 characters"):
        read('{"a": "' + "x" * 100 + '"}', "e.jsonl")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(EvalError, match=r"nowhere\.csv: No such file"):
        list(read_rows(tmp_path / "nowhere.csv"))


def test_a_row_of_totals_is_no_episode(read):
    with pytest.raises(EvalError, match="line 4 looks like a row of totals"):
        read("id,seed\na,1\nb,2\nTotal,3\n", "e.csv")
    assert read("id:text,seed\nTotal,3\n", "e.csv") == [{"id": "Total", "seed": 3}]


@pytest.mark.parametrize("separator", ",;\t")
def test_the_line_in_which_excel_names_the_separator_is_skipped(read, separator):
    assert read(f"sep=,\r\n{CLEAN}".replace(",", separator), "e.csv") == ROWS


def test_a_point_that_may_mark_thousands_is_refused(read):
    with pytest.raises(EvalError, match=r"line 3: the point in '2\.000'"):
        read("seed;q\n1;a\n2.000;b\n", "e.csv")
    assert read("heat;q\n0.5;a\n2.125;b\n", "e.csv")[1]["heat"] == 2.125
    assert read("heat,q\n2.125,b\n", "e.csv")[0]["heat"] == 2.125
