cardPolicy: binpack,spread,topology-aware,mutex,numa
defaultCores: 10
defaultMemory: 512
extraSchedulerNames:
- extra
hamiSchedulerNames:
- theirs
nodePolicy: spread
nodeSelector:
  pool: gpu
preemption: report
preemptionExempt:
  kueue: false
  namespaces:
  - serving
  podSelectors:
  - matchExpressions:
    - key: c
      operator: In
      values:
      - d
    matchLabels:
      a: b
schedulerName: mine
timeouts:
  bind: 2
  group: 3
  hold: 1
  room: 4
  stale: 5
  stuckLock: 6.5
topologyLevels:
- example.com/rack
- kubernetes.io/hostname
webhook:
  corePolicy: force
  overwriteEnv: true
  runtimeClassName: nvidia
