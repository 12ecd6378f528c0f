"""Reads a list of episodes from JSON Lines or CSV, a row at a time."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wireloop.batch.errors import EvalError
from wireloop.errors import BadInputError
from wireloop.kernel.events import logger
from wireloop.kernel.files import parse_json

MAX_LINE_CHARACTERS = 64 * 2**20
SEPARATORS = ",;\t|"
TEXT_MARK = ":text"
TOTALS = ("total", "totals", "grand total")

Row = dict[str, Any]

_NUMBER_LIKE = re.compile(r"(?=.*\d)[\d\s.,'%()+\N{MINUS SIGN}-]+")
_NUMBER_WITH_COMMA = re.compile(r"[+-]?\d[\d\s.]*,[\d,.]*\d")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_WORDS = {"true": True, "false": False, "null": None}
_TEXT = object()


def read_rows(path: Path) -> Iterator[Row]:
    """The rows of an episode file. What cannot be read with certainty is refused with its line."""
    read = _read_table if path.suffix.lower() in (".csv", ".tsv") else _read_json_lines
    try:
        yield from read(path)
    except OSError as error:
        raise EvalError(f"Cannot read the episodes in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise EvalError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for line in iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""):
            if len(line) > MAX_LINE_CHARACTERS:
                raise EvalError(f"{path} has a line of more than {MAX_LINE_CHARACTERS:,} characters.")
            yield line


def _read_json_lines(path: Path) -> Iterator[Row]:
    hint = 'Each line holds the inputs of one episode, like {"seed": 1}; name a table *.csv.'
    is_quoted_number: dict[str, bool] = {}
    for number, line in enumerate(_lines(path), 1):
        if line.isspace():
            continue
        try:
            row = parse_json(line.rstrip(), f"{path}, line {number}")
        except BadInputError as error:
            raise EvalError(f"{str(error).replace(': line 1,', ',', 1)} {hint}") from None
        if not isinstance(row, dict):
            raise EvalError(f"{path}, line {number} is a {type(row).__name__}, not an object. {hint}")
        for name, value in row.items():
            if is_quoted_number.get(name, True):
                is_quoted_number[name] = isinstance(value, str) and type(_value_of(value)) in (int, float)
        yield row
    if names := [name for name in is_quoted_number if is_quoted_number[name] and not name.endswith("id")]:
        logger().warning("%s has numbers in quotes, which stay text: %s.", path, ", ".join(names[:20]))


def _read_table(path: Path) -> Iterator[Row]:
    """Read the table twice, because a cell's type depends on the whole of its column."""
    rows = _table_rows(path)
    header_line, header = next(rows, (0, []))
    columns = _columns(path, header_line, header)
    number, cells = header_line, header
    for number, cells in rows:
        if len(cells) < len(_without_blank_end(header)) or any(
            cell and position not in columns for position, cell in enumerate(cells)
        ):
            raise EvalError(
                f"{path}, line {number} has {len(_without_blank_end(cells))} cells, which do not fit the "
                f"{len(columns)} column names on line {header_line}: {', '.join(filter(None, header))}. "
                "The first row must name every column, and a cell that holds the separator needs quotes."
            )
        for position, column in columns.items():
            column.survey(number, cells[position])
    if number > header_line and cells[0].casefold() in TOTALS and not columns[0].is_text:
        raise EvalError(
            f"{path}, line {number} looks like a row of totals. Delete it or, if it is an episode, head its "
            f"first column '{columns[0].name}{TEXT_MARK}'."
        )
    if _separator(path) == ";":
        for column in columns.values():
            column.refuse_thousands_points(path)
    readers = [(position, column.name, column.reader(path)) for position, column in columns.items()]
    for number, cells in _table_rows(path):
        if number != header_line:
            yield {name: read(cells[position]) for position, name, read in readers if cells[position]}


def _table_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its last line."""
    separator = _separator(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    reader = csv.reader(_lines(path), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for row in reader:
            number = reader.line_num
            is_declaration = number == 1 and row == ["sep=", ""]  # Excel's way to name the separator.
            if any(cells := [cell.strip() for cell in row]) and not is_declaration:
                yield number, cells
    except csv.Error as error:
        raise EvalError(f"{path}, line {number + 1} is not CSV: {error}. Check its quotes.") from None


def _separator(path: Path) -> str:
    header = next((line for line in _lines(path) if line.strip(SEPARATORS + " \r\n")), "")
    return max(SEPARATORS, key=re.sub('"[^"]*"', "", header).count)


def _without_blank_end(cells: list[str]) -> list[str]:
    return cells[: max((position + 1 for position, cell in enumerate(cells) if cell), default=0)]


def _columns(path: Path, line: int, header: list[str]) -> dict[int, _Column]:
    columns, names = {}, set()
    for position, title in enumerate(header):
        if not title:
            continue
        is_text = title.lower().endswith(TEXT_MARK)
        name = title[: -len(TEXT_MARK)].strip() if is_text else title
        if name in names:
            raise EvalError(f"{path}, line {line} names the column {name!r} twice.")
        names.add(name)
        columns[position] = _Column(name, is_text)
    return columns


@dataclass
class _Column:
    """A column holds values (numbers, booleans, JSON) if all its cells do, and is otherwise text."""

    name: str
    is_text: bool
    values: int = 0
    odd_numbers: int = 0
    texts: int = 0
    has_comma_number: bool = False
    first_text: tuple[int, str] | None = None
    first_grouped: tuple[int, str] | None = None
    """A cell like 2.000, whose point may mark thousands."""
    has_decimal_point: bool = False

    def survey(self, line: int, cell: str) -> None:
        if not cell or self.is_text:
            return
        if _value_of(cell) is not _TEXT:
            self.values += 1
            if _GROUPED.fullmatch(cell):
                self.first_grouped = self.first_grouped or (line, cell)
            elif "." in cell:
                self.has_decimal_point = True
            return
        self.first_text = self.first_text or (line, cell)
        if _NUMBER_LIKE.fullmatch(cell[:40]):
            self.odd_numbers += 1
            self.has_comma_number |= bool(_NUMBER_WITH_COMMA.fullmatch(cell[:40]))
        else:
            self.texts += 1

    def refuse_thousands_points(self, path: Path) -> None:
        """For a table with semicolons, which is how a spreadsheet saves where 2.000 means two thousand."""
        if self.first_grouped and not (self.has_decimal_point or self.first_text):
            line, cell = self.first_grouped
            raise EvalError(
                f"{path}, line {line}: the point in {cell!r}, in column {self.name!r}, may mark thousands or "
                f"decimals. Write {cell.replace('.', '')} or {cell}0."
            )

    def reader(self, path: Path) -> Callable[[str], Any]:
        """How to read this column's cells; refuse numbers among which something else has slipped in."""
        if self.first_text is None:
            return str if self.is_text else _value_of
        if (self.values or self.has_comma_number) and self.values + self.odd_numbers >= self.texts:
            line, cell = self.first_text
            raise EvalError(
                f"{path}, line {line}: column {self.name!r} looks like numbers or JSON values, but "
                f"{cell[:60]!r} is neither. Write numbers like -1234.5, or head the column "
                f"'{self.name}{TEXT_MARK}' to read it as text."
            )
        return str


def _value_of(cell: str) -> Any:
    if cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return _TEXT
    return _TEXT if isinstance(value, str) else value
