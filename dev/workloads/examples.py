"""The manifests in `config/workloads`, and CRDs that take them."""

import json

import yaml

from dev.api import Api, ApiError, collection_path
from dev.binaries import REPOSITORY
from dev.objects import Json, manifest, name_of, with_metadata
from dev.polling import eventually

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
    # A group of Kubernetes' own is refused without this.
    return with_metadata(crd, annotations={"api-approved.kubernetes.io": "unapproved, for a test"})


async def install(api: Api, crd: Json) -> None:
    await api.create(crd)

    spec = crd["spec"]
    version = next(each["name"] for each in spec["versions"] if each["storage"])

    async def is_served() -> bool:
        try:
            await api.request("GET", f"/apis/{spec['group']}/{version}/{spec['names']['plural']}")
        except ApiError as error:
            raise AssertionError(error) from error
        return True

    await eventually(is_served, f"{name_of(crd)} to be served")


async def remove(api: Api, obj: Json) -> None:
    """Waits for its finalizers. What it owns is left."""
    await api.request("DELETE", path_of(obj), {"propagationPolicy": "Background"})
    selector = {"fieldSelector": f"metadata.name={name_of(obj)}"}

    async def is_gone() -> bool:
        return not (await api.request("GET", path_of(obj).rpartition("/")[0], params=selector))["items"]

    await eventually(is_gone, f"{name_of(obj)} to be gone")
