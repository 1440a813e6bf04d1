"""`GPU_LIMITS` and `GPU_REQUESTS`, whose unset, empty and set states all mean different things."""

from collections.abc import Mapping

import msgspec

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.limits import MAX_CARDS_PER_NODE
from extender.model.quantity import counting_number


class GpuCluster(msgspec.Struct, frozen=True):
    """The cluster has GPUs. A container that names a share but no count gets `default_count` cards."""

    default_count: int = 1


class CpuOnlyCluster(msgspec.Struct, frozen=True):
    """The operator declared that the cluster has no GPUs."""


GpuMode = GpuCluster | CpuOnlyCluster
CPU_ONLY_CAUSE = "the pod asks for a GPU, but this cluster is declared CPU-only (GPU_LIMITS is empty)"


def read_gpu_mode(environment: Mapping[str, str]) -> GpuMode:
    limits, requests = environment.get("GPU_LIMITS"), environment.get("GPU_REQUESTS")
    if requests is not None and requests != limits:
        beside = "unset" if limits is None else quoted(limits)
        raise InputError(
            f"GPU_REQUESTS is {quoted(requests)} but GPU_LIMITS is {beside}: Kubernetes rejects a pod "
            "whose GPU request differs from its limit. Set GPU_LIMITS alone"
        )
    if limits is None:
        return GpuCluster()
    if not limits:
        return CpuOnlyCluster()
    resource, _, text = limits.partition("=")
    count = counting_number(text)
    if resource != names.GPU or count is None or not 1 <= count <= MAX_CARDS_PER_NODE:
        raise InputError(
            f"GPU_LIMITS is {quoted(limits)}; write {names.GPU}=N with N from 1 to {MAX_CARDS_PER_NODE}, "
            "or leave it empty for a CPU-only cluster"
        )
    return GpuCluster(count)
