"""CSV files as people save them: any usual separator, a byte order mark, title rows, empty rows."""

import csv
import difflib
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from extender.model.errors import InputError, quoted
from extender.model.words import counted

Warn = Callable[[str], None]

_NEARLY = 0.8
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"\+?\d{1,18}(?:[.,]\d{0,18})?(?:[eE]\+?\d{1,2})?", re.ASCII)
# Either twelve or twelve thousand.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def ignore(_warning: str) -> None:
    """For a caller with nobody to tell."""


class Row:
    def __init__(self, line: int, cells: dict[str, str]) -> None:
        self.line = line
        self._cells = cells

    def error(self, cause: str) -> InputError:
        return InputError(f"line {self.line}: {cause}")

    def text(self, column: str) -> str:
        """Empty where the file has no such column."""
        return self._cells.get(column, "")

    def number(self, column: str, most: int = 2**53) -> int:
        text = self.text(column)
        if _AMBIGUOUS.fullmatch(text):
            raise self.error(f"{column} is {quoted(text)}; write it with no thousands separator or decimals")
        value = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
        if value is None or not 0 <= value <= most or value != int(value):
            limit = f"from 0 to {most}" if value is not None and value > most else "of 0 or more"
            raise self.error(f"{column} is {quoted(text) if text else 'empty'}; write a whole number {limit}")
        return int(value)

    def signed_number(self, column: str, most: int) -> int:
        text = self.text(column)
        try:
            size = Row(self.line, {column: text.removeprefix("-")}).number(column, most)
        except InputError:
            raise self.error(
                f"{column} is {quoted(text)}; write a whole number from -{most} to {most}"
            ) from None
        return -size if text.startswith("-") else size


def text_of(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def read_rows(
    content: bytes,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    unused: Sequence[str] = (),
    warn: Warn = ignore,
) -> Iterator[Row]:
    """The rows below the header, which is the first row that names the `required` columns.

    `unused` are the other columns that belong to the format.
    """
    text = text_of(content)
    separator, header_line, header = _find_header(text, required)
    known = [column for column in (*required, *optional) if column in header]
    for column in known:
        if header.count(column) > 1:
            raise InputError(f"line {header_line}: there are two columns named {column}")
    others = [column for column in header if column and column not in (*known, *unused)]
    _name_others(header_line, others, [column for column in optional if column not in header], warn)
    least, full = (max(map(header.index, columns)) + 1 for columns in (required, known))
    last_line, short, is_first = len(io.StringIO(text, newline=None).readlines()), list[str](), True
    for line, cells in _records(text, separator):
        if line <= header_line or not any(cells) or _is_header(cells, header):
            continue
        count = f"line {line}: it has {len(cells)} fields, and the header has {len(header)}"
        if len(cells) < least or any(cells[len(header) :]):
            raise InputError(count)
        if len(cells) < full:
            # Some programs leave a row's last empty cells out, but not in the last row alone.
            if line == last_line and not (short or is_first):
                raise InputError(f"{count}; the file may be cut short")
            short.append(count)
        is_first = False
        yield Row(line, dict(zip(header, cells, strict=False)))
    if short:
        warn(f"{short[0]}; the rest count as empty, in {counted(len(short), 'row')}")


def _name_others(line: int, others: list[str], absent: list[str], warn: Warn) -> None:
    for column in others:
        if near := difflib.get_close_matches(column[:100], absent, n=1, cutoff=_NEARLY):
            raise InputError(f"line {line}: the column {quoted(column)} is not read; did you mean {near[0]}?")
    if others:
        choice = f"; the optional ones are {', '.join(absent)}" if absent else ""
        warn(f"line {line}: these columns are not read: {', '.join(map(quoted, others[:10]))}{choice}")


def _find_header(text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    nearest: tuple[int, list[str]] = (1, list(required))
    for line, content in zip(range(1, _MOST_TITLE_ROWS + 1), io.StringIO(text, newline=None), strict=False):
        for separator in _SEPARATORS:
            cells = next(csv.reader([content[: csv.field_size_limit()]], delimiter=separator), [])
            header = [_column_name(cell) for cell in cells]
            missing = [column for column in required if column not in header]
            if not missing:
                return separator, line, header
            if len(missing) < len(nearest[1]):
                nearest = (line, missing)
    raise InputError(f"line {nearest[0]}: the header lacks {', '.join(nearest[1])}")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and any(cell.count(separator) > 1 and "\n" in cell for cell in cells):
                raise InputError(f"line {line}: a quotation mark is not closed")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}") from None


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"\ufeff').lower())


def _is_header(cells: list[str], header: list[str]) -> bool:
    """Files that were joined end to end repeat it."""
    return _column_name(cells[0]) == header[0] and [_column_name(cell) for cell in cells] == header
