"""The annotations in a manifest that was saved from a running pod."""

EARLIER_RUN = {
    "hami.io/vgpu-node": "old",
    "hami.io/vgpu-time": "1773065100",
    "hami.io/bind-phase": "success",
    "hami.io/bind-time": "1773065100",
    "hami.io/vgpu-devices-allocated": "GPU-old-0,NVIDIA,8000,0:;",
    "hami.io/vgpu-devices-to-allocate": ";",
    "hami.io/vgpu-mig-allocations": "[]",
    "hami.io/dcu-devices-allocated": "DCU-0,DCU,8000,0:;",
    "cardledger.io/wake": "1773065099.000",
    "cardledger.io/fence": "0f",
    "cardledger.io/booking-05606120": "GPU-old-0,NVIDIA,8000,0:;",
    "cardledger.io/preemption-room": '{"version":1,"node":"old","cards":[],"victims":[],"until":1}',
}
USERS_OWN = {
    "hami.io/node-scheduler-policy": "spread",
    "hami.io/gpu-scheduler-policy": "binpack",
    "hami.io/device-scoring-weights": "slot=1,core=1,memory=1",
    "hami.io/use-xpu-uuid": "XPU-0",
    "nvidia.com/nouse-gputype": "K80",
    "cardledger.io/movable": "true",
    "example.com/budget-allocated": "yes",
}
