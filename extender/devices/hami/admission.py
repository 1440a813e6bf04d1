"""What the webhook adds for HAMi, and the environment that sets its default count."""

from collections.abc import Mapping

from extender.model.errors import InputError, quoted
from extender.model.kube import Container
from extender.model.limits import MAX_CARDS_PER_NODE
from extender.model.quantity import counting_number, whole_number
from extender.model.request import declared
from extender.model.settings import NVIDIA_GPU, CpuOnlyCluster, GpuCluster, GpuMode, Settings


def container_variables(container: Container, settings: Settings, *, has_gpu: bool) -> dict[str, str]:
    webhook, resource = settings.webhook, settings.resource_names.priority
    if not has_gpu:
        return {"NVIDIA_VISIBLE_DEVICES": "none"} if webhook.overwrite_env else {}
    variables = {}
    if (priority := declared(container, resource)) is not None:
        variables["CUDA_TASK_PRIORITY"] = str(whole_number(resource, priority))
    if webhook.core_policy != "default":
        variables["GPU_CORE_UTILIZATION_POLICY"] = webhook.core_policy
    return variables


def read_gpu_mode(environment: Mapping[str, str], count_resource: str = NVIDIA_GPU) -> GpuMode:
    """The unset, empty and set states of `GPU_LIMITS` and `GPU_REQUESTS` all mean different things."""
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
    if resource != count_resource or count is None or not 1 <= count <= MAX_CARDS_PER_NODE:
        raise InputError(
            f"GPU_LIMITS is {quoted(limits)}; write {count_resource}=N with N from 1 to "
            f"{MAX_CARDS_PER_NODE}, "
            "or leave it empty for a CPU-only cluster"
        )
    return GpuCluster(count)
