"""Cluster dumps."""

import json
import subprocess

import pytest
import yaml

from dev.binaries import REPOSITORY
from dev.objects import gpu_pod, manifest, node
from dev.service import CARDLEDGER
from extender.cluster.dump import parse_dump
from extender.model.errors import InputError

NODE, POD = node("n1", 16000), gpu_pod("p", 4000, annotations={"note": "Zürich 🙂"})


def listing(*items, kind="List"):
    return {"apiVersion": "v1", "items": list(items), "kind": kind}


def without_kind(obj):
    return {key: value for key, value in obj.items() if key != "kind"}


AS_JSON, AS_YAML = json.dumps(listing(NODE, POD), indent="\t"), yaml.safe_dump(listing(NODE, POD))
SAVED_AS = {
    "JSON": AS_JSON.encode(),
    "JSON with a byte order mark": AS_JSON.encode("utf-8-sig"),
    "JSON in UTF-16": AS_JSON.encode("utf-16"),
    "a bare array": json.dumps([NODE, POD]).encode(),
    "YAML": AS_YAML.encode(),
    "YAML in UTF-16 with CRLF": AS_YAML.replace("\n", "\r\n").encode("utf-16"),
    "documents": yaml.safe_dump_all([NODE, None, manifest("v1", "Service", "s"), POD]).encode(),
    "the API's own lists": yaml.safe_dump_all(
        [listing(without_kind(NODE), kind="NodeList"), listing(without_kind(POD), kind="PodList")]
    ).encode(),
    "with nulls": json.dumps([NODE, POD | {"status": None}]).encode(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_dump_reads_the_same_however_it_was_saved(content):
    assert parse_dump(content).objects == [NODE, POD]


def test_kinds_that_are_not_read_are_counted_in_a_warning():
    assert parse_dump(AS_JSON.encode()).warning is None
    mistyped = listing(without_kind(POD), without_kind(POD), kind="PodsList")
    dump = parse_dump(json.dumps([manifest("v1", "Service", "s"), NODE, mistyped]).encode())
    assert dump.objects == [NODE]
    assert dump.warning.startswith("skipped 2 of kind 'Pods', 1 of kind 'Service'; only Node, Pod, ")


def test_the_warning_stays_short_however_many_kinds_there_are():
    dump = parse_dump(json.dumps([NODE, *({"kind": f"K{i}"} for i in range(1000))]).encode())
    assert "1 of kind 'K9', 990 of other kinds; only" in dump.warning


def test_a_command_prints_the_warning_beside_its_result(tmp_path):
    (tmp_path / "dump.json").write_text(json.dumps([NODE, POD, POD | {"kind": "Pods"}]))
    arms = [f"--{arm}={REPOSITORY}/config/ab/{arm}.yaml" for arm in "ab"]
    command = [*CARDLEDGER, "ab", *arms, "--cluster=dump.json", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)
    assert "cardledger: warning: dump.json: skipped 1 of kind 'Pods'" in done.stderr


def test_an_object_that_is_listed_twice_counts_once_as_the_later_has_it():
    moved, namesake = POD | {"status": {"phase": "Running"}}, gpu_pod("p", namespace="other")
    dump = parse_dump(yaml.safe_dump_all([listing(NODE, POD), listing(NODE, moved, namesake)]).encode())
    assert dump.objects == [NODE, moved, namesake]
    assert dump.warning.startswith("2 of its 5 objects repeat an earlier one's name")


def test_yaml_is_read_as_pyyaml_reads_it_and_shows_progress():
    text = (
        """
    kind: Node
    metadata: {name: !!str 1, labels: &l {a: "1", 'b': "null"}, annotations: {<<: [*l, {c: x, a: y}], b: z}}
    more: [1, 0x10, 1.5, true, "true", "", [[], {}], "\\u00e9"]
    text: |
      two
      lines
    """
        + "# padding\n" * 20_000
    )
    shown = []
    (read,) = parse_dump(text.encode(), progress=lambda items: (shown.append(n) or n for n in items)).objects
    assert read == yaml.safe_load(text)
    assert len(shown) > 1


def test_text_that_yaml_would_take_for_something_else_stays_text():
    text = b"kind: Node\nmetadata: {name: n1, labels: {a: =, b: 2026-13-45, c: 2026-03-09}}"
    (read,) = parse_dump(text).objects
    assert read["metadata"]["labels"] == {"a": "=", "b": "2026-13-45", "c": "2026-03-09"}


BAD_DUMPS = {
    "empty": ("", "it has no Node; write it with: kubectl get nodes,pods -A -o yaml"),
    "mistyped nodes": ("kind: Nodes", "it has no Node (skipped 1 of kind 'Nodes'; only Node, Pod"),
    "a table": ("NAME STATUS\nn1 Ready\n", "'NAME STATUS n1 Ready' is not a Kubernetes object"),
    "cut short": (AS_YAML[: AS_YAML.rindex("- apiVersion")], "so the file was cut short"),
    "cut short within quotes": (
        'kind: Node\nmetadata:\n  name: "n',
        "line 3: found unexpected end of stream; the file may be cut",
    ),
    "two JSON lists joined": (f"{AS_JSON}\n{AS_JSON}", "a second JSON document starts here"),
    "broken JSON": (AS_JSON.replace(",", "", 1), "line 3: this is not valid JSON: Expecting ','"),
    "JSON cut short": (json.dumps(listing(NODE))[:-30], "line 1: the JSON ends in the middle"),
    # Read as one list, these would show a node with none of its pods.
    "two lists joined with >>": (
        yaml.safe_dump(listing(POD)) + yaml.safe_dump(listing(NODE)),
        "the key 'apiVersion' appears twice; if files were joined, put a line of --- between them",
    ),
    "a misspelt kind": ("kind: pod", "kind 'pod' is misspelt; write one of Node, Pod"),
    "no name": ("kind: Node\nmetadata: {}", "Node '': it has no metadata.name"),
    "a wrong type": (
        "kind: Node\nmetadata: {name: n1, labels: {a: 1}}",
        "Node 'n1': Expected `str`, got `int`",
    ),
    "a huge number": ("kind: Node\nmetadata: {name: 0x" + "f" * 4000 + "}", "Node '…': "),
    "deep YAML": ("a: " + "[" * 200 + "]" * 200, "it is nested too deeply"),
    "deep": ("[" * 100_000, "it is nested too deeply"),
}


@pytest.mark.parametrize(("text", "message"), BAD_DUMPS.values(), ids=BAD_DUMPS)
def test_a_bad_dump_gets_one_line_with_the_cause(text, message):
    with pytest.raises(InputError) as raised:
        parse_dump(text.encode())
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)
