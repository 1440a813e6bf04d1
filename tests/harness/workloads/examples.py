"""The manifests in `config/workloads`, and CRDs that take them."""

import json

import yaml

from tests.harness.api import Api, collection_path
from tests.harness.binaries import REPOSITORY
from tests.harness.objects import Json, manifest, name_of
from tests.harness.polling import eventually

CRD_API = "apiextensions.k8s.io/v1"


def example(file: str, name: str = "llama") -> list[Json]:
    """The file's objects under another name. No two parts of them are the same Python object."""
    text = (REPOSITORY / "config" / "workloads" / f"{file}.yaml").read_text().replace("llama", name)
    return list(json.loads(json.dumps(list(yaml.safe_load_all(text)))))


def path_of(obj: Json) -> str:
    namespace = obj["metadata"].get("namespace", "default")
    return f"{collection_path(obj['kind'], namespace, obj['apiVersion'])}/{name_of(obj)}"


def crd_for(obj: Json) -> Json:
    """Of the object's group, version and kind, with no schema."""
    (group, version), plural = obj["apiVersion"].split("/"), obj["kind"].lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": obj["kind"], "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    crd = manifest(CRD_API, "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    if group.endswith(".k8s.io"):
        crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return crd


async def install(api: Api, crd: Json) -> None:
    await api.create(crd)

    async def is_established() -> bool:
        conditions = (await api.request("GET", path_of(crd)))["status"].get("conditions") or []
        return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)

    await eventually(is_established, f"{name_of(crd)} to be served")


async def uninstall(api: Api, crd: Json) -> None:
    await api.request("DELETE", path_of(crd))

    async def is_gone() -> bool:
        listed = await api.request("GET", path_of(crd).rpartition("/")[0], params={"fieldSelector": selector})
        return not listed["items"]

    selector = f"metadata.name={name_of(crd)}"
    await eventually(is_gone, f"{name_of(crd)} to be gone")
