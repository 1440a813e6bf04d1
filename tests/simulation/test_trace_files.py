"""Traces as people save them give the same pods, or a message with the line and the cause."""

import pytest

from extender.model.errors import InputError
from extender.simulation.trace import Shape, TracePod, parse_nodes, parse_pods
from tests.simulation.commands import NODE_HEADER, POD_HEADER

PLAIN = f"{POD_HEADER}\nweb,2000,4096,0,0,,5,\ntrain,12000,16384,1,460,T4|A10,7,90\n"
PODS = [
    TracePod("web", Shape(2000, 4096, 0, 0), 5, None),
    TracePod("train", Shape(12000, 16384, 1, 460, ("A10", "T4")), 7, 90),
]
SAVED = {
    "plain": PLAIN.encode(),
    "semicolons": PLAIN.replace(",", ";").encode(),
    "tabs": PLAIN.replace(",", "\t").encode(),
    "bars": PLAIN.replace("T4|A10", '"T4|A10"').replace(",", "|").encode(),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "Windows": PLAIN.replace("\n", "\r\n").encode(),
    "old Mac": PLAIN.replace("\n", "\r").encode(),
    "letter case": PLAIN.replace(POD_HEADER, POD_HEADER.title().replace("_", " "))
    .replace("T4", "t4")
    .encode(),
    "title": f"sep=,\nPods, by name\n\n{PLAIN}".encode(),
    "empty rows": PLAIN.replace("\n", "\n\n,,,,,,,\n").encode(),
    "spaces": PLAIN.replace(",", " , ").encode(),
    "floats": PLAIN.replace(",90", ",90.0").replace("12000", "1.2E+04").encode(),
    "index column": "".join(f"{at or ''},{row}\n" for at, row in enumerate(PLAIN.splitlines())).encode(),
    "joined files": PLAIN.replace("train", f"{POD_HEADER}\ntrain").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_usual_form_gives_the_same_pods(form):
    assert parse_pods(SAVED[form], timed=True) == PODS


def test_the_first_five_columns_are_enough_without_times():
    content = b"name,cpu_milli,memory_mib,num_gpu,gpu_milli\nweb,1,2,8,1000"
    assert parse_pods(content) == [TracePod("web", Shape(1, 2, 8, 1000))]
    with pytest.raises(InputError, match="line 1: the header lacks creation_time, deletion_time"):
        parse_pods(content, timed=True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,many,1,1,500,,0,1", "cpu_milli is 'many'; write a whole number"),
        ("x,1,-1,1,500,,0,1", "memory_mib is '-1'"),
        ("x,,1,1,500,,0,1", "cpu_milli is empty"),
        ("x,12.000,1,1,500,,0,1", "no thousands separator"),
        ("x,1,1,1,0.5,,0,1", "gpu_milli is '0.5'"),
        ("x,1,1,1,1001,,0,1", "from 0 to 1000"),
        ("x,1,1,1,0,,0,1", "both must be 0, or neither"),
        ("x,1,1,0,500,,0,1", "both must be 0, or neither"),
        ("x,1,1,1,500,,9,1", "deletion_time 1 is before creation_time 9"),
        ("x,1,1", "it has 3 fields, and the header has 8"),
        ("x,12,000,1,1,500,,0,1", "it has 9 fields"),
        ("web,1,1,1,500,,0,1", "'web' is on line 2 too"),
        (",1,1,1,500,,0,1", "name is empty"),
        ("Total,1,1,1,500,,0,1", "a spreadsheet's sum"),
        ('x,1,1,1,500,"T4,0,1\ny,1,1,1,500,,0,1', "a quotation mark is not closed"),
        ("caf\xe9,1,1,1,500,,0,1", "not UTF-8"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    with pytest.raises(InputError, match=f"^line 4: .*{cause}"):
        parse_pods((PLAIN + row).encode("latin-1"), timed=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the header lacks sn, cpu_milli"),
        ("Nodes\nsn,cpu_milli,memory_mib,gpus,model", "line 2: the header lacks gpu$"),
        (f"{NODE_HEADER},GPU\n", "two columns named gpu"),
        (f"{NODE_HEADER}\nn1,1,1,0,", "no node with a GPU"),
        (f"{NODE_HEADER}\nn1,1,1,65,T4", "line 2: gpu is '65'; write a whole number from 0 to 64"),
    ],
)
def test_a_bad_node_list_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        parse_nodes(content.encode())


TRAITS = f"{POD_HEADER},group,priority\na,1,1,1,500,,0,1,g,5\n"


def warnings_of(text):
    said, nodes = [], parse_nodes(f"{NODE_HEADER}\nn1,1,1,1,T4\nn2,1,1,1,A100".encode())
    parse_pods(text.encode(), timed=True, traits=True, nodes=nodes, warn=said.append)
    return said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            TRAITS.replace("priority", "priorty"),
            "line 1: the column 'priorty' is not read; did you mean priority",
        ),
        (TRAITS.replace("group", "Groups"), "did you mean group"),
        (TRAITS.replace("gpu_spec", "gpuspec"), "did you mean gpu_spec"),
        (
            TRAITS + "b,1,1,1,500,,0,1,g",
            "line 3: it has 9 fields, and the header has 10; the file may be cut",
        ),
    ],
)
def test_what_would_silently_take_a_default_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        warnings_of(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            TRAITS + "b,1,1,1,500,Tesla T4,0,1,,",
            "line 3: gpu_spec names 'TESLA T4', which no node has; they have",
        ),
        (
            TRAITS + 'b,1,1,1,500,"A100,T4",0,1,,',
            "'A100,T4', which no node has; they have 'A100', 'T4'. Put |",
        ),
        (
            TRAITS.replace("group", "team"),
            "line 1: these columns are not read: 'team'; the optional ones are group",
        ),
        (
            TRAITS + "b,1,1,1,500,,0,1\nc,1,1,1,500,,0,1",
            "line 3: it has 8 fields, and the header has 10; the rest",
        ),
    ],
)
def test_what_may_be_meant_gets_a_warning(text, warning):
    (said,) = warnings_of(text)
    assert warning in said


def test_the_formats_own_columns_and_known_models_get_none():
    assert warnings_of(TRAITS.replace("group", "qos").replace(",,", ",t4|A100,")) == []
