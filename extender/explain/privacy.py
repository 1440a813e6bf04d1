"""Hides other namespaces' pods from a reader who may view only one.

Every reply of the API, every event and every refusal leaves through a `Viewer`. Whoever words an answer need
only write a pod or a workload as `NAMESPACE/NAME` in text, and give its `namespace` in a report.
"""

import re
from collections.abc import Container
from typing import Any

import msgspec

HIDDEN = "another team's pod"
# Perhaps after its kind, as in "for Job research/train".
_NAME = re.compile(
    r"(?:\b(?P<kind>pod|(?<=[a-z,] )[A-Z]\w+) )?"
    r"(?<![\w.-])(?!\d+/\d+\b(?!-))(?P<namespace>[a-z0-9][a-z0-9-]*)/\w(?:[\w.-]*\w)?"
)
_SEVERAL = re.compile(f"{HIDDEN}(?:(?:, | and ){HIDDEN})+")
# The text that stays in a report about another namespace's pods: the room that they use.
_ROOM = frozenset({"state", "hold", "kind", "node", "from", "to", "expires", "instances"})
# Topology domains have slashes too.
_DOMAINS = frozenset({"domain", "domains"})


class Viewer(msgspec.Struct, frozen=True):
    # None for one who may view them all.
    namespace: str | None = None
    # Those in which a pod was ever seen. It tells `research/train` from `pods/binding`.
    namespaces: Container[str] = ()

    def sees(self, namespace: str) -> bool:
        return self.namespace in (None, namespace)

    def text(self, text: str) -> str:
        if self.namespace is None or "/" not in text:
            return text
        masked = _NAME.sub(self._masked, text)
        return _SEVERAL.sub(lambda run: f"{run[0].count(HIDDEN)} pods of other teams", masked)

    def report(self, report: object) -> object:
        return report if self.namespace is None else self._shown(msgspec.to_builtins(report))

    def _masked(self, found: re.Match[str]) -> str:
        if self.sees(found["namespace"]) or found["namespace"] not in self.namespaces:
            return found[0]
        return f"another team's {found['kind'] or 'pod'}"

    def _shown(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self._shown(each) for each in value]
        if not isinstance(value, dict):
            return value
        if self._is_of_others(value):
            return {key: each if key in _ROOM else _blank(key, each) for key, each in value.items()}
        return {self.text(key): each if key in _DOMAINS else self._shown(each) for key, each in value.items()}

    def _is_of_others(self, report: dict[str, Any]) -> bool:
        """Its text may then name their containers, quotas or volumes with no namespace."""
        if isinstance(namespace := report.get("namespace"), str):
            return not self.sees(namespace)
        pods = report.get("pods")
        if not (isinstance(pods, list | tuple) and pods and isinstance(pods[0], str)):
            return False
        return not any(self.sees(pod.partition("/")[0]) for pod in pods)


EVERYONE = Viewer()


def _blank(key: str, value: Any) -> Any:
    """Figures stay."""
    if isinstance(value, str):
        return HIDDEN if key in ("pod", "pods") else ""
    if isinstance(value, list | tuple):
        return [_blank(key, each) for each in value]
    if isinstance(value, dict):
        return {name: each if name in _ROOM else _blank(name, each) for name, each in value.items()}
    return value
