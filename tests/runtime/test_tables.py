"""Tables as people save them."""

import csv
import io
import json
import os
import random
import tracemalloc

import pytest

from edgernn import InputError
from edgernn.cli.rows import row_blocks
from edgernn.tables.reader import open_table

ROWS = [["one, two", "a"], ['say "hi"', "b"], ["café’s", "a"]]
CLEAN = 'text,label\n"one, two",a\n"say ""hi""",b\ncafé’s,a\n'
JSON_LINES = "".join(json.dumps({"text": text, "label": label}) + "\n\n" for text, label in ROWS)
TABLES = {
    "clean": CLEAN.encode(),
    "Excel on Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "semicolons": '\ufeffsep=;\r\nText;LABEL\r\none, two;a\r\n;\r\n\r\n"say ""hi""";b\r\ncafé’s;a\r\n'.encode(),
    "title": 'Export, 2024\n,\n Text , Label\n"one, two" ,a\n"say ""hi""",b\ncafé’s,a'.encode(),
    "year in the header": CLEAN.replace("\n", ",7\n").replace("label,7", "label,2024").encode(),
    "unquoted tabs": 'text\tlabel\none, two\ta\nsay "hi"\tb\ncafé’s\ta\n'.encode(),
    "Markdown fence": f"```csv\n{CLEAN}```\n".encode(),
    "json lines": JSON_LINES.encode(),
    "json": json.dumps([{"Text": text, "label": label} for text, label in ROWS], indent=1).encode("utf-16"),
}


def rows_of(path):
    with open_table(path, ["text", "label"]) as table:
        columns = [table.index_of(name) for name in ("text", "label")]
        return [[row.cells[column].strip() for column in columns] for row in table.good_rows()]


def inputs_of(content, name="t.csv", **options):
    blocks = row_blocks(io.BytesIO(content.encode()), name, None, **options)
    return [row for block in blocks for row in block]


@pytest.mark.parametrize("name", TABLES)
def test_same_rows(name, tmp_path):
    (tmp_path / "t").write_bytes(TABLES[name])
    assert rows_of(tmp_path / "t") == ROWS


def test_workbook(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("data")
    for row in [["Export"], [], ["Text", "Label"], *ROWS, [5, 1]]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert rows_of(tmp_path / "t.xlsx") == [*ROWS, ["5", "1"]]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="has the sheets"):
        rows_of(tmp_path / "t.xlsx")
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(InputError, match="as a workbook"):
        rows_of(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'text,label\n"two\nlines",a\nb,c\none, two,a\n', "line 5: it has 3 cells"),
        (b'text,label\nb,c\n"never closed,a\nb,c\n', "line 3: .*quotation"),
        (b"text,label\n" + b"some words,a\n" * 30_000 + b"caf\xe9,a\n", "line 30002: .*save it as UTF-8"),
        (b'{"text": "a", "label": 1}\n{"text": \n', "line 2: it is not a valid JSON"),
        (b'[{"text": "a", "label": 1},\n\n5]', "line 3"),
        (b'[{"text": "a", "label": 1},\n{"text": "b', "line 2: not valid JSON"),
        (b'[{"text": "a", "label": 1}]\n[{"text": "b", "label": 1}]', "more follows"),
        (b"words,label\na,b\n", "no column 'text'"),
        (b"text,label\n", "no rows"),
        (b"\n", "is empty"),
    ],
    ids=range(10),
)
def test_bad_table_names_its_cause(content, cause, tmp_path):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        rows_of(tmp_path / "t")


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "odd", [{3: '"unclosed'}, {300: '"i am tired', 700: 'new tv is 55"'}, {5: '"so', 6: '55"'}, {9: '"Yes" he said'}]
)
def test_a_stray_quotation_mark_costs_at_most_its_own_row(separator, odd):
    texts = [odd.get(number, f"headline {number}") for number in range(1000)]
    rows = inputs_of(f"id{separator}text\n" + "".join(f"{n}{separator}{text}\n" for n, text in enumerate(texts)))
    assert [row.line for row in rows] == list(range(2, 1002))
    assert [row.line - 2 for row in rows if row.problem] == ([min(odd)] if separator == "," else [])
    assert all(row.problem or row.cells == [text] for row, text in zip(rows, texts))


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_the_csv_module_writes_is_read_back(separator, tmp_path):
    generator = random.Random(0)
    pieces = ["Dear sir", "thanks", "the order", ", ", "; ", '"', "\n", "\n\n", " "]
    rows = [[f"w{n} " + "".join(generator.choices(pieces, k=8)) + " end", "ab"[n % 2]] for n in range(2000)]
    with (tmp_path / "t").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["text", "label"], *rows])
    assert rows_of(tmp_path / "t") == rows


def test_one_column_keeps_its_missing_and_repeated_cells():
    assert [row.cells[0] for row in inputs_of('text\none, two\n""\ntext\n')] == ["one, two", "", "text"]


@pytest.mark.parametrize(("task", "cell"), [("text", "one"), ("speech", "1.wav")])
def test_the_model_decides_which_column_is_its_input(task, cell):
    assert [row.cells for row in inputs_of("file,text\n1.wav,one\n", task=task)] == [[cell]]


@pytest.mark.parametrize("name", ["rows.ndjson", "<stdin>"])
def test_json_lines_are_never_taken_as_text(name):
    assert [row.cells[0] for row in inputs_of(JSON_LINES, name)] == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    ("first", "second", "column"),
    [
        (b"one\n", b"two\n", None),
        (b"id,text\n1,one\n\n", b"2,two\n", "text"),
        (b'{"text": "one"}\n', b'{"text": "two"}\n', None),
    ],
)
def test_a_row_from_a_pipe_is_given_before_the_next_arrives(first, second, column):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # so that reading ahead fails the test and does not hang it
    with os.fdopen(reader, "rb") as source, os.fdopen(writer, "wb", buffering=0) as sink:
        blocks = filter(None, row_blocks(source, "<stdin>", column))
        for sent, text in ((first, "one"), (second, "two")):
            sink.write(sent)
            assert [row.cells for row in next(blocks)] == [[text]]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_memory_does_not_grow_with_the_table(suffix, tmp_path):
    peaks, text = [], "some words " * 20
    for count in (4_000, 16_000):
        content = json.dumps([{"text": text}] * count) if suffix == ".json" else "text\n" + f"{text}\n" * count
        (tmp_path / f"t{suffix}").write_text(content)
        tracemalloc.start()
        with open_table(tmp_path / f"t{suffix}", ["text"]) as table:
            assert sum(row.cells == [text] for row in table.rows) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
