# An example in the form of `kubectl get nodes,pods -A -o yaml`, cut down to what cardledger reads.
apiVersion: v1
kind: List
items:
- kind: Node
  metadata:
    name: a100-1
    labels: {example.com/block: east, example.com/rack: r1}
    annotations:
      hami.io/node-nvidia-register: |
        [
        {"id":"GPU-a100-1-0","index":0,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-a100-1-1","index":1,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-a100-1-2","index":2,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true},
        {"id":"GPU-a100-1-3","index":3,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true}
        ]
  status:
    allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "40"}
- kind: Node
  metadata:
    name: a100-2
    labels: {example.com/block: east, example.com/rack: r1}
    annotations:
      hami.io/node-nvidia-register: |
        [
        {"id":"GPU-a100-2-0","index":0,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-a100-2-1","index":1,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-a100-2-2","index":2,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true},
        {"id":"GPU-a100-2-3","index":3,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true}
        ]
  status:
    allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "40"}
- kind: Node
  metadata:
    name: a100-3
    labels: {example.com/block: east, example.com/rack: r2}
    annotations:
      hami.io/node-nvidia-register: |
        [
        {"id":"GPU-a100-3-0","index":0,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-a100-3-1","index":1,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-a100-3-2","index":2,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":true},
        {"id":"GPU-a100-3-3","index":3,"count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","numa":1,"mode":"hami-core","health":false}
        ]
  status:
    allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "30"}
- kind: Node
  metadata:
    name: l4-1
    labels: {example.com/block: west, example.com/rack: r1}
    annotations:
      hami.io/node-nvidia-register: |
        [
        {"id":"GPU-l4-1-0","index":0,"count":10,"devmem":23034,"devcore":100,"type":"NVIDIA L4","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-l4-1-1","index":1,"count":10,"devmem":23034,"devcore":100,"type":"NVIDIA L4","numa":0,"mode":"hami-core","health":true}
        ]
  status:
    allocatable: {cpu: "32", memory: 256Gi, pods: "110", nvidia.com/gpu: "20"}
- kind: Node
  metadata:
    name: l4-2
    labels: {example.com/block: west, example.com/rack: r1}
    annotations:
      hami.io/node-nvidia-register: |
        [
        {"id":"GPU-l4-2-0","index":0,"count":10,"devmem":23034,"devcore":100,"type":"NVIDIA L4","numa":0,"mode":"hami-core","health":true},
        {"id":"GPU-l4-2-1","index":1,"count":10,"devmem":23034,"devcore":100,"type":"NVIDIA L4","numa":0,"mode":"hami-core","health":true}
        ]
  status:
    allocatable: {cpu: "32", memory: 256Gi, pods: "110", nvidia.com/gpu: "20"}
- kind: Pod
  metadata:
    namespace: research
    name: pretrain
    annotations: {hami.io/vgpu-devices-allocated: "GPU-a100-1-0,NVIDIA,72000,90:GPU-a100-1-1,NVIDIA,72000,90:GPU-a100-1-2,NVIDIA,72000,90:GPU-a100-1-3,NVIDIA,72000,90:;"}
  spec:
    schedulerName: cardledger
    nodeName: a100-1
    containers:
    - name: main
      resources:
        limits: {cpu: "32", nvidia.com/gpu: "4", nvidia.com/gpumem: "72000", nvidia.com/gpucores: "90"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: research
    name: finetune
    annotations: {hami.io/vgpu-devices-allocated: "GPU-a100-2-0,NVIDIA,48000,60:GPU-a100-2-1,NVIDIA,48000,60:;"}
  spec:
    schedulerName: cardledger
    nodeName: a100-2
    containers:
    - name: main
      resources:
        limits: {cpu: "16", nvidia.com/gpu: "2", nvidia.com/gpumem: "48000", nvidia.com/gpucores: "60"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: serving
    name: chat
    annotations: {hami.io/vgpu-devices-allocated: "GPU-a100-2-2,NVIDIA,40000,50:;"}
  spec:
    schedulerName: cardledger
    nodeName: a100-2
    containers:
    - name: main
      resources:
        limits: {cpu: "8", nvidia.com/gpu: "1", nvidia.com/gpumem: "40000", nvidia.com/gpucores: "50"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: serving
    name: rerank
    annotations: {hami.io/vgpu-devices-allocated: "GPU-a100-2-2,NVIDIA,16000,20:;"}
  spec:
    schedulerName: cardledger
    nodeName: a100-2
    containers:
    - name: main
      resources:
        limits: {cpu: "4", nvidia.com/gpu: "1", nvidia.com/gpumem: "16000", nvidia.com/gpucores: "20"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: research
    name: notebook
    annotations: {hami.io/vgpu-devices-allocated: "GPU-a100-3-0,NVIDIA,20000,0:;"}
  spec:
    schedulerName: cardledger
    nodeName: a100-3
    containers:
    - name: main
      resources:
        limits: {cpu: "4", nvidia.com/gpu: "1", nvidia.com/gpumem: "20000"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: serving
    name: embed
    annotations: {hami.io/vgpu-devices-allocated: "GPU-l4-1-0,NVIDIA,8000,30:;"}
  spec:
    schedulerName: cardledger
    nodeName: l4-1
    containers:
    - name: main
      resources:
        limits: {cpu: "2", nvidia.com/gpu: "1", nvidia.com/gpumem: "8000", nvidia.com/gpucores: "30"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: serving
    name: speech
    annotations: {hami.io/vgpu-devices-allocated: "GPU-l4-1-0,NVIDIA,12000,40:;"}
  spec:
    schedulerName: cardledger
    nodeName: l4-1
    containers:
    - name: main
      resources:
        limits: {cpu: "2", nvidia.com/gpu: "1", nvidia.com/gpumem: "12000", nvidia.com/gpucores: "40"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: serving
    name: vision
    annotations: {hami.io/vgpu-devices-allocated: "GPU-l4-1-1,NVIDIA,6000,20:;"}
  spec:
    schedulerName: cardledger
    nodeName: l4-1
    containers:
    - name: main
      resources:
        limits: {cpu: "2", nvidia.com/gpu: "1", nvidia.com/gpumem: "6000", nvidia.com/gpucores: "20"}
  status: {phase: Running}
- kind: Pod
  metadata:
    namespace: research
    name: sweep
  spec:
    schedulerName: cardledger
    containers:
    - name: main
      resources:
        limits: {cpu: "16", nvidia.com/gpu: "4", nvidia.com/gpumem: "64000"}
  status: {phase: Pending}
