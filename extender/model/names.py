"""The resource names, labels and annotations that are read or written."""

GPU = "nvidia.com/gpu"
GPU_MEMORY = "nvidia.com/gpumem"
GPU_MEMORY_PERCENTAGE = "nvidia.com/gpumem-percentage"
GPU_CORES = "nvidia.com/gpucores"
GPU_PRIORITY = "nvidia.com/priority"
# No node advertises these, so they never count as node resources.
CARD_RESOURCES = (GPU_MEMORY, GPU_MEMORY_PERCENTAGE, GPU_CORES, GPU_PRIORITY)

HOSTNAME = "kubernetes.io/hostname"

# On nodes
REGISTER = "hami.io/node-nvidia-register"
LINKS = "hami.io/node-nvidia-score"
CORDON = "hami.io/device-cordon"
LOCK = "hami.io/mutex.lock"

# On pods, written by users
USE_MODELS = "nvidia.com/use-gputype"
AVOID_MODELS = "nvidia.com/nouse-gputype"
USE_UUIDS = "nvidia.com/use-gpuuuid"
AVOID_UUIDS = "nvidia.com/nouse-gpuuuid"
NUMA_BIND = "nvidia.com/numa-bind"
MODE = "nvidia.com/vgpu-mode"
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"

# On pods, written for the device plugin
ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"

# On pods, our own
WAKE = "cardledger.io/wake"
FENCE = "cardledger.io/fence"
ROOM = "cardledger.io/preemption-room"
# Followed by a digest of the pod's UID.
BOOKING_PREFIX = "cardledger.io/booking-"

# Groups
GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
GROUP_COUNT = "kueue.x-k8s.io/pod-group-total-count"
GROUP_RANK = "kueue.x-k8s.io/pod-group-pod-index"
GROUP_RANK_LABEL = "kueue.x-k8s.io/pod-group-pod-index-label"
REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE_TOPOLOGY = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICE_CONSTRAINTS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
TOPOLOGY_ANNOTATIONS = (
    REQUIRED_TOPOLOGY,
    PREFERRED_TOPOLOGY,
    UNCONSTRAINED_TOPOLOGY,
    SLICE_TOPOLOGY,
    SLICE_SIZE,
    SLICE_CONSTRAINTS,
)
