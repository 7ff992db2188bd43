import argparse
import gzip
import json
import pickle
import subprocess
import sys

import fastavro
import polars as pl
import pytest
import xlsxwriter

from crowdsift.pipeline.commands.read_options import add_read_arguments, read_options
from crowdsift.pipeline.readers import (
    ReadOptions,
    expand_inputs,
    files,
    read_answers,
    read_table,
)
from crowdsift.schemas.checking import Spelling
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_COLUMNS, MAX_RECORD_BYTES
from crowdsift.schemas.views import avro_schema, empty_frame

FIELDS = ["task", "worker", "label", "duration_s"]
ROWS = [("7", "Zoë", "NA", 1.5), ("007", "w2", None, 20.0), ("7", "w2", "0", None)]
CLEAN = "task,worker,label,duration_s\n7,Zoë,NA,1.5\n007,w2,,20\n7,w2,0,\n"
RECORDS = [dict(zip(FIELDS, row, strict=True)) for row in ROWS]


def read_file(path, **options):
    """A file's answers, its rejected records and its notes."""
    notes = []
    chunks = list(read_answers(str(path), ReadOptions(**options), notes.append))
    answers = pl.concat([pl.DataFrame(), *(chunk.answers for chunk in chunks)], how="diagonal")
    rejected = pl.concat([empty_frame("rejected"), *(chunk.rejected for chunk in chunks)])
    return answers, rejected, "\n".join(notes)


def read_text(folder, content, name="answers.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_file(folder / name, **options)


def assert_clean(result):
    assert result[0].select(FIELDS).rows() == ROWS
    assert result[1].is_empty()


MESS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bare returns": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip("\n"),
    "header spelling": CLEAN.replace("task,worker,label", " Task ID ,WORKER,Answer"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'Batch 3\n"Saved on Monday, at noon",,,\n\n' + CLEAN,
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.splitlines())),
    "repeated header": CLEAN.replace("007", "task,worker,label,duration_s\n007"),
    "line break in a cell": CLEAN.replace("\n", ',"a\n""b"", c"\n'),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("kind", MESS)
def test_ordinary_mess_gives_the_clean_files_result(tmp_path, kind):
    assert_clean(read_text(tmp_path, MESS[kind]))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a"])
@pytest.mark.parametrize(
    "text",
    [
        "".join(json.dumps(record) + "\r\n" for record in RECORDS),
        "\ufeff" + json.dumps(RECORDS),
        json.dumps([record | {"x": ['],\\"', {}, "\\"]} for record in RECORDS], indent=2),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["lines", "array", "indented array", "indented objects"],
)
def test_json_of_any_shape_in_small_blocks(tmp_path, monkeypatch, text, name):
    monkeypatch.setattr(files, "BLOCK_BYTES", 37)
    assert_clean(read_text(tmp_path, text, name))


@pytest.mark.parametrize("codec", ["null", "deflate", "xz"])
@pytest.mark.parametrize("extra", [[], [{"name": "x", "type": {"type": "array", "items": "int"}}]])
def test_avro(tmp_path, codec, extra):
    schema = avro_schema("answer")
    schema["fields"] += extra
    with open(tmp_path / "a", "wb") as file:
        records = [record | {"time": 5, "x": [1]} for record in RECORDS]
        fastavro.writer(file, schema, records, codec=codec, sync_interval=1)
    result = read_file(tmp_path / "a")
    assert_clean(result)
    assert result[0]["time"].dt.epoch("us").to_list() == [5, 5, 5]


def test_parquet_plain_and_zipped(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(tmp_path / "a")
    assert_clean(read_file(tmp_path / "a"))
    assert_clean(read_text(tmp_path, gzip.compress((tmp_path / "a").read_bytes()), "a.gz"))
    pl.DataFrame(RECORDS).clear().write_parquet(tmp_path / "a")
    assert "no rows" in read_file(tmp_path / "a")[2]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)


def test_excel_finds_its_sheet_and_header(tmp_path):
    table = [[], ["Batch 3"], FIELDS, *ROWS, [12345678901234, 1, True]]
    write_workbook(tmp_path / "a.xlsx", about=[["Read me"]], votes=table)
    answers, _, _ = read_file(tmp_path / "a.xlsx")
    assert answers.select(FIELDS).rows() == [*ROWS, ("12345678901234", "1", "true", None)]
    assert answers["line"].to_list() == [4, 5, 6, 7]

    write_workbook(tmp_path / "b.xlsx", one=table, two=[FIELDS, *ROWS])
    with pytest.raises(InputError, match=r"'one', 'two'.*--sheet"):
        read_file(tmp_path / "b.xlsx")
    assert_clean(read_file(tmp_path / "b.xlsx", sheet="two"))


def test_a_stray_cell_in_a_far_corner_is_refused_before_it_takes_all_memory(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", FIELDS)
        sheet.write("XFD1048576", "x")
    with pytest.raises(InputError, match="reaches cell XFD1048576"):
        read_file(tmp_path / "a.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_an_option_that_the_error_names(tmp_path, encoding):
    with pytest.raises(InputError, match=r"answers\.csv: .*--encoding"):
        read_text(tmp_path, CLEAN.encode(encoding))
    assert_clean(read_text(tmp_path, CLEAN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize("block_bytes", [20, 2**20])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("t,w", "has 2 cells"),
        ("t,w,x,y", "has 4 cells"),
        ('t,w,"x', "quote"),
        ('t,"w"x,y', "quote"),
        (",w,x", "task is missing"),
    ],
)
@pytest.mark.parametrize("last", ["x", '"x"', '5"'])
def test_a_bad_row_costs_only_itself(tmp_path, monkeypatch, block_bytes, bad, reason, last):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    text = f'task,worker,label\n1,w,"a\nb"\n{bad}\n2,w,x\n3,w,x\n4,w,{last}\n'
    answers, rejected, _ = read_text(tmp_path, text)
    assert answers.select("task", "line").rows() == [("1", 2), ("2", 5), ("3", 6), ("4", 7)]
    assert rejected["line"].to_list() == [4]
    assert reason in rejected["reason"][0]


def test_a_short_row_and_a_long_one_do_not_cancel_out(tmp_path):
    answers, rejected, _ = read_text(tmp_path, "task,worker,label\n1,w\n2,w,x\n3,w,x,y\n")
    assert (answers["line"].to_list(), rejected["line"].to_list()) == ([3], [2, 4])


def test_a_broken_row_of_a_table_with_secrets_is_not_shown(tmp_path):
    _, rejected, _ = read_text(tmp_path, "task,worker,label,token\n1,w,hunter2\n")
    assert rejected["record"].to_list() == [None]


def test_an_overlong_line_is_refused_and_the_rest_read(tmp_path):
    text = b"task,worker,label\n1,w,x\n2,w," + b"x" * (2 * MAX_RECORD_BYTES) + b"\n3,w,x\n"
    answers, rejected, _ = read_text(tmp_path, text)
    assert answers["line"].to_list() == [2, 4]
    assert rejected.select("line", "reason").rows() == [(3, "the record is longer than 16 MB")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.json", "", "empty"),
        ("a.csv", "task,worker,grade\n1,2,3\n", "no 'label' column. Found: 'task', 'worker', 'gr"),
        ("a.csv", "task,who,what\n1,w,x\n2,v,y\n", "no 'worker' or 'label' column"),
        ("a.csv", "task,worker,label,label\n1,2,3,4\n", "two columns are called 'label'"),
        ("a.csv", "task,worker,label,time\n1,2,3,01/02/2024\n", "--date-order"),
        pytest.param("a.csv", "a," * MAX_COLUMNS + "a\n", "more than 20000 col", id="wide"),
        ("a.jsonl", '{"task": 1, "worker": 2, "grade": 3}\n', "no 'label' column"),
        ("a.jsonl", "hello\n", "no record is usable"),
        ("a.json", '[{"task": 1, "worker": 2, "label": 3}, {"ta', "cut short at record 2"),
        ("a.parquet", "task,worker,label\n", "--input-format"),
        ("a.parquet", "PAR1 and no more", "not a readable Parquet"),
        ("a.avro", "Obj\x01", "not a readable Avro"),
        ("a.xlsx", "PK\x03\x04", "not a readable Excel"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be read"),
    ],
)
def test_an_unusable_file_is_named_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_text(tmp_path, content, name)


def test_notes_say_what_happened(tmp_path):
    assert "a header and no rows" in read_text(tmp_path, "task,worker,label\n")[2]
    text = 'item,who,label,duration_s\n1,w,x,"1,234"\n'
    notes = read_text(tmp_path, text, columns={"worker": "who"})[2]
    assert "task from item, worker from who" in notes
    assert "'1,234' are not read as seconds. Try --decimal-mark" in notes


def test_a_wide_table(tmp_path):
    text = (
        "image,link,ann,bob,truth,gold\n1,u1,cat,Cat,cat,\n2,u2,,dog,dog,dog\n3,u3,dog,cat,dog,\n"
    )
    answers, _, notes = read_text(tmp_path, text)
    assert answers.select("task", "worker", "label", "gold").rows() == [
        ("1", "ann", "cat", None),
        ("1", "bob", "Cat", None),
        ("2", "bob", "dog", "dog"),
        ("3", "ann", "dog", None),
        ("3", "bob", "cat", None),
    ]
    assert "workers 'ann', 'bob'" in notes
    assert "not read: 'link', 'truth'" in notes
    assert read_text(tmp_path, "task,a,b\n1,x,y\n", wide=True)[0]["label"].to_list() == ["x", "y"]


def test_standard_input_is_read_without_beam():
    program = (
        "import sys; from crowdsift.pipeline.readers import read_answers;"
        "print(sum(c.answers.height for c in read_answers('-')), 'apache_beam' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], input=CLEAN.encode(), capture_output=True
    )
    assert done.stdout.split() == [b"3", b"False"], done.stderr


def test_a_file_system_that_beam_knows(tmp_path, monkeypatch):
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.io.localfilesystem import LocalFileSystem

    monkeypatch.chdir(tmp_path)
    (tmp_path / "mock:").mkdir()
    (tmp_path / "mock:" / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with pytest.raises(InputError, match="cannot reach mock://a"):
        read_file("mock://a.csv.gz")
    monkeypatch.setattr(FileSystems, "get_filesystem", lambda path: LocalFileSystem(None))
    assert_clean(read_file("mock://a.csv.gz"))


def test_patterns_expand_in_sorted_order(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.csv", "b.csv", "c[1].tsv")]
    for path in reversed(paths):
        open(path, "w").close()
    assert expand_inputs([f"{tmp_path}/*.csv", paths[2], paths[0], "-"]) == [*paths, "-"]
    with pytest.raises(InputError, match="no such file"):
        expand_inputs([f"{tmp_path}/*.avro"])
    with pytest.raises(InputError, match="is a folder"):
        expand_inputs([str(tmp_path)])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffClasses\n\nclass;Q 1\r\n 007 ;1\r\n;\r\nNA;\r\n",
        '{"class": "007", "Q 1": 1}\n{"class": "NA"}\n',
    ],
)
def test_a_side_table_is_text_under_its_own_names(tmp_path, text):
    (tmp_path / "side").write_bytes(text.encode())
    table = read_table(str(tmp_path / "side"))
    assert table.to_dict(as_series=False) == {"class": ["007", "NA"], "Q 1": ["1", None]}


def test_a_bad_row_makes_a_side_table_unusable(tmp_path):
    (tmp_path / "gold.csv").write_text("task,label\n1,a\n2\n")
    with pytest.raises(InputError, match=r"gold\.csv: line 3: the row has 1 cells"):
        read_table(str(tmp_path / "gold.csv"))


def test_command_line_options():
    parser = argparse.ArgumentParser()
    add_read_arguments(parser)
    words = ["--column", "task=Item = id", "--skip-label", "?", "--decimal-mark", "comma"]
    options = pickle.loads(pickle.dumps(read_options(parser.parse_args(words))))
    assert options == ReadOptions(Spelling(("?",), None, True), {"task": "Item = id"})
    for wrong in (["--column", "tusk=x"], ["--encoding", "morse"]):
        with pytest.raises(InputError, match=wrong[1].partition("=")[0]):
            read_options(parser.parse_args(wrong))
