"""One seed on the real traces. `make packing` runs ten."""

import shutil
from xml.etree import ElementTree

import pytest

from extender.simulation.policies import ReplayPolicy
from loadtest import packing

needs_traces = pytest.mark.skipif(
    not (packing.TRACES / packing.NODES).exists(), reason=f"Alibaba's trace is not in {packing.TRACES}"
)


def one_seed(trace, policy):
    return packing.mean_at(packing.measure(packing.TRACES, trace, policy, seeds=1), 130)


@needs_traces
@pytest.mark.parametrize("policy", [ReplayPolicy.BESTFIT, ReplayPolicy.FGD])
def test_the_baselines_reproduce_the_published_rows(policy):
    assert one_seed("default", policy) == pytest.approx(
        getattr(packing.PUBLISHED["default"], policy), abs=0.3
    )


@needs_traces
def test_pack_leads_fgd_where_pods_name_models():
    assert one_seed("gpuspec25", ReplayPolicy.PACK) > packing.PUBLISHED["gpuspec25"].fgd + 0.4


def test_the_table_and_plot_are_rewritten_and_the_rest_of_the_page_is_kept(tmp_path):
    shutil.copy(packing.ROOT / "docs" / "packing.md", tmp_path)
    before = (tmp_path / "packing.md").read_text().splitlines()
    curves = [dict.fromkeys(range(131), 96.0), dict.fromkeys(range(131), 98.0)]
    packing.write_docs({(t, p): curves for t in packing.PUBLISHED for p in packing.POLICIES}, tmp_path)
    after = (tmp_path / "packing.md").read_text().splitlines()
    changed = [new for old, new in zip(before, after, strict=True) if old != new]
    assert len(changed) == len(packing.PUBLISHED) + 1
    assert changed[0] == "| default | 97.00 | 93.08 | 97.00 | 95.39 | 97.00 | **97.00** ± 1.41 | +1.61 |"
    assert len(ElementTree.parse(tmp_path / "packing.svg").findall(".//{*}polyline")) == 24
