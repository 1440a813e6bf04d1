"""The nodes and pods that an explanation's sentences name, so that a page can link them."""

import re
from collections.abc import Container

from msgspec.structs import replace

from extender.explain.reports import Explanation

_WORD = re.compile(r"(quota |budget )?(\w[\w./-]*\w)")


def with_mentions(told: Explanation, nodes: Container[str], namespaces: Container[str]) -> Explanation:
    """A workload's name counts as a pod's, since `explain` takes either."""
    text = " ".join([told.summary, told.next_step or "", told.scale_up or "", *told.remedies, *told.notes])
    words = dict.fromkeys(word for other_kind, word in _WORD.findall(text) if not other_kind)
    pods = [word for word in words if word.count("/") == 1 and word.partition("/")[0] in namespaces]
    return replace(told, named_nodes=[word for word in words if word in nodes], named_pods=pods)
