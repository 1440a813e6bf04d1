"""`GPU_LIMITS` and `GPU_REQUESTS`, whose unset, empty and set states all mean different things."""

import msgspec


class GpuCluster(msgspec.Struct, frozen=True):
    """The cluster has GPUs. A container that names a share but no count gets `default_count` cards."""

    default_count: int = 1


class CpuOnlyCluster(msgspec.Struct, frozen=True):
    """The operator declared that the cluster has no GPUs."""


GpuMode = GpuCluster | CpuOnlyCluster
CPU_ONLY_CAUSE = "the pod asks for a GPU, but this cluster is declared CPU-only (GPU_LIMITS is empty)"
