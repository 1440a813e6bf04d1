"""Runs helm on the chart."""

import json
import subprocess
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from dev.binaries import REPOSITORY, binary
from dev.objects import Json, annotations_of, name_of

CHART = REPOSITORY / "charts" / "cardledger"
NAMESPACE = "cardledger"
# A verb, an API group, a resource, and the one name that it is limited to.
Right = tuple[str, str, str, str | None]


class HelmError(Exception):
    pass


def helm(*arguments: str | Path, values: Json | None = None) -> str:
    command = [binary("helm"), *arguments, *(() if values is None else ("--values", "-"))]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    if done.returncode:
        raise HelmError(done.stderr + done.stdout)
    return done.stdout


def template(
    values: Json | None = None,
    *flags: str,
    release: str = "cardledger",
    namespace: str = NAMESPACE,
    chart: Path = CHART,
) -> str:
    return helm("template", release, chart, f"--namespace={namespace}", *flags, values=values)


class Manifests:
    def __init__(self, text: str) -> None:
        self.objects: list[Json] = [each for each in yaml.safe_load_all(text) if each]
        self.tests = [each for each in self.objects if "helm.sh/hook" in annotations_of(each)]

    def all(self, kind: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] == kind]

    def one(self, kind: str) -> Json:
        (only,) = self.all(kind)
        return only

    def named(self, kind: str, name: str) -> Json:
        (only,) = [each for each in self.all(kind) if name_of(each) == name]
        return only

    @property
    def pod(self) -> Json:
        spec: Json = self.one("Deployment")["spec"]["template"]["spec"]
        return spec

    @property
    def containers(self) -> dict[str, Json]:
        return {each["name"]: each for each in self.pod["containers"]}

    @property
    def rights(self) -> set[Right]:
        """What the chart's own roles grant to its pods."""
        account = self.pod["serviceAccountName"]
        bindings = (*self.all("RoleBinding"), *self.all("ClusterRoleBinding"))
        bound = {each["roleRef"]["name"] for each in bindings if each["subjects"][0]["name"] == account}
        roles = (role for role in (*self.all("Role"), *self.all("ClusterRole")) if name_of(role) in bound)
        rules = (rule for role in roles for rule in role["rules"])
        return {
            right
            for rule in rules
            for right in product(
                rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [None])
            )
        }


def render(values: Json | None = None, *flags: str, **options: Any) -> Manifests:
    return Manifests(template(values, *flags, **options))


def flags_of(container: Json) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in container["command"] if word.startswith("--"))
