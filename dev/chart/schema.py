"""Writes the chart's values.schema.json. Run it with `make chart-schema`."""

import json
from pathlib import Path
from typing import Any

import msgspec
import yaml

from dev.chart.helm import CHART
from dev.objects import Json
from extender.model.settings import Settings

FILE = CHART / "values.schema.json"
_OWN_VALUES = Path(__file__).with_name("values_schema.yaml")


def _for_helm(schema: Json) -> Json:
    """Refuses unknown keys and nulls, writes patterns as Go reads them, and drops what Helm ignores."""
    kept = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
    if "anyOf" in kept:
        choices = [_for_helm(each) for each in kept.pop("anyOf") if each != {"type": "null"}]
        return kept | (choices[0] if len(choices) == 1 else {"anyOf": choices})
    if "pattern" in kept:
        kept["pattern"] = kept["pattern"].replace(r"\A", "^").replace(r"\Z", "$")
    for key in kept.keys() & {"items", "additionalProperties", "propertyNames"}:
        kept[key] = _for_helm(kept[key]) if isinstance(kept[key], dict) else kept[key]
    if "properties" in kept:
        kept["properties"] = {name: _for_helm(each) for name, each in kept["properties"].items()}
        kept["additionalProperties"] = False
    return {key: value for key, value in kept.items() if value != []}


def content() -> str:
    schema: dict[str, Any] = yaml.safe_load(_OWN_VALUES.read_text())
    _, types = msgspec.json.schema_components([Settings], ref_template="#/definitions/{name}")
    schema["definitions"] |= {name: _for_helm(each) for name, each in types.items()}
    for name, fields in schema.pop("tighten").items():
        for field, rules in fields.items():
            schema["definitions"][name]["properties"][field] |= rules
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    FILE.write_text(content())
