# Kueue's own configuration, for Kueue 0.19: the key controller_manager_config.yaml of the ConfigMap
# kueue-manager-config. Kueue decides which workload runs next, and cardledger where.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
health:
  healthProbeBindAddress: :8081
metrics:
  bindAddress: :8443
webhook:
  port: 9443
leaderElection:
  leaderElect: true
  resourceName: c1f6bfd2.kueue.x-k8s.io
integrations:
  frameworks:
    - batch/job
    - jobset.x-k8s.io/jobset
    - trainer.kubeflow.org/trainjob
    - kubeflow.org/pytorchjob
    - kubeflow.org/mpijob
    - ray.io/rayjob
    - ray.io/raycluster
    - ray.io/rayservice
    - leaderworkerset.x-k8s.io/leaderworkerset
    - pod
    - deployment
    - statefulset
# Kueue's topology scheduling counts a node's slots as cards, so it is off. Kueue does not start while any
# gate that depends on it is still on.
featureGates:
  TopologyAwareScheduling: false
  TASProfileMixed: false
  TASFailedNodeReplacement: false
  TASFailedNodeReplacementFailFast: false
  TASReplaceNodeOnPodTermination: false
  TASReplaceNodeOnNodeTaints: false
  TASMultiLayerTopology: false
  TASHandleOverlappingFlavors: false
  TASRecomputeAssignmentWithinSchedulingCycle: false
# Takes back a workload that fits its quota but not the cards.
waitForPodsReady:
  timeout: 15m
resources:
  # A pod's gpumem and gpucores are for each of its cards, so Kueue must multiply them.
  transformations:
    - input: nvidia.com/gpumem
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {cardledger.io/gpumem: 1}
    - input: nvidia.com/gpucores
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {cardledger.io/gpucores: 1}
    # A hundredth of a card's MiB. Change it to suit your cards: this is for 16000 MiB.
    - input: nvidia.com/gpumem-percentage
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {cardledger.io/gpumem: 160}
  excludeResourcePrefixes: [nvidia.com/priority]
