"""NVIDIA cards that HAMi's device plugin shares. Here are its names; the modules read its formats."""

NAME = "hami"

# On nodes
REGISTER = "hami.io/node-nvidia-register"
LINKS = "hami.io/node-nvidia-score"
CORDON = "hami.io/device-cordon"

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
# The label by which a pod has the webhook ignore it.
OPT_OUT = "hami.io/webhook"

# On pods, written for the device plugin
ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
MIG_ALLOCATIONS = "hami.io/vgpu-mig-allocations"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
# Matches those, and the same of other vendors' plugins.
RECORDS = "hami[.]io/(vgpu-(node|time|mig-allocations)|bind-(phase|time)|.+-(allocated|to-allocate))"
