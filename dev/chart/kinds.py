"""Writes the chart's copy of the table of workload kinds. Run it with `make chart-kinds`."""

import yaml

from dev.chart.helm import CHART
from dev.objects import Json
from extender.workloads.kinds import WORKLOADS
from extender.workloads.workload import Workload

FILE = CHART / "files" / "workloads.yaml"
_HEADING = """\
# Written by `make chart-kinds` from extender/workloads/kinds.py. For each kind: the resources that
# must be read for it alone, and the labels, annotations and fields by which its pods can be told.
"""


def _row(workload: Workload) -> Json:
    custom = () if workload.built_in else workload.resources
    custom += (workload.revision.resource,) if workload.revision else ()
    names = sorted({(each.api.split("/")[1], each.plural) for each in custom})
    return {
        "resources": [{"group": group, "plural": plural} for group, plural in names],
        "marks": list(workload.marks),
        "specMarks": list(workload.spec_marks),
    }


def content() -> str:
    rows = {kind: _row(each) for kind, each in WORKLOADS.items()}
    return _HEADING + yaml.safe_dump(rows, default_flow_style=None)


if __name__ == "__main__":
    FILE.write_text(content())
