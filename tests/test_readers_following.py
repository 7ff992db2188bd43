import pytest

from crowdsift.pipeline.readers import ReadOptions, line_decoder
from crowdsift.schemas.errors import InputError


@pytest.mark.parametrize(
    ("name", "text", "encoding", "lines"),
    [
        ("a.csv", '\ufeffTitle\ntask,worker,label\n1,w,"é\nb"\nbad\n2,w,\n', "utf-8", [3, 5, 6]),
        ("a.csv", 'é\ntask;worker;label\n1;w;"é\nb"\nbad\n2;w;\n', "cp1252", [3, 5, 6]),
        (
            "a",
            '{"task":1,"worker":2,"label":"é\\nb"}\n{\n{"task":2,"worker":2}\n',
            "utf-8",
            [1, 2, 3],
        ),
    ],
)
def test_a_followed_file_waits_for_the_rest_of_each_record(name, text, encoding, lines):
    content, decoder, chunks = text.encode(encoding), None, []
    for size in range(len(content) + 1):
        if decoder is None:
            if (
                decoder := line_decoder(name, content[:size], ReadOptions(encoding=encoding))
            ) is None:
                continue
            offset, line = decoder.start, decoder.first_line
        if whole := decoder.complete(content[offset:size]):
            chunks.append(decoder.decode(content[offset : offset + whole], line))
            line += content.count(b"\n", offset, offset + whole)
            offset += whole
    answers = [row for chunk in chunks for row in chunk.answers.select("label", "line").rows()]
    assert answers == [("é\nb", lines[0]), (None, lines[2])]
    assert [line for chunk in chunks for line in chunk.rejected["line"]] == [lines[1]]


def test_a_stray_quote_does_not_stall_a_followed_file():
    block = b'1,w,"x\n2,w,x\n3,w,x\n'
    decoder = line_decoder("a.csv", b"task,worker,label\n")
    assert decoder.complete(block) == len(block)
    assert decoder.decode(block, 2).answers["line"].to_list() == [3, 4]


@pytest.mark.parametrize(
    ("head", "message"),
    [(b"PAR1", "not parquet"), (b"task,worker,grade\n1,2,3\n", "no 'label' column")],
)
def test_what_cannot_be_followed(head, message):
    with pytest.raises(InputError, match=message):
        line_decoder("feed", head)
