# Printed by: cardledger scheduler-config --url http://127.0.0.1:8888 --config config/settings.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  qps: 500
  burst: 1000
leaderElection:
  leaderElect: true
  resourceName: cardledger
  resourceNamespace: kube-system
percentageOfNodesToScore: 100
profiles:
- schedulerName: cardledger
  plugins:
    score:
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
      - name: ImageLocality
      - name: VolumeBinding
  pluginConfig:
  - name: NodeResourcesFit
    args:
      ignoredResources:
      - nvidia.com/gpumem
      - nvidia.com/gpumem-percentage
      - nvidia.com/gpucores
      - nvidia.com/priority
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints: []
  - name: InterPodAffinity
    args:
      ignorePreferredTermsOfExistingPods: true
      hardPodAffinityWeight: 0
- schedulerName: cardledger.shares
  plugins:
    score:
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
      - name: ImageLocality
      - name: VolumeBinding
    multiPoint:
      disabled:
      - name: DynamicResources
  pluginConfig:
  - name: NodeResourcesFit
    args:
      ignoredResources:
      - nvidia.com/gpumem
      - nvidia.com/gpumem-percentage
      - nvidia.com/gpucores
      - nvidia.com/priority
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints: []
  - name: InterPodAffinity
    args:
      ignorePreferredTermsOfExistingPods: true
      hardPodAffinityWeight: 0
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  prioritizeVerb: prioritize
  bindVerb: bind
  preemptVerb: preempt
  weight: 1
  nodeCacheCapable: true
  ignorable: false
  httpTimeout: 60s
