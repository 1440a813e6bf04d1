cardPolicy: binpack,spread,topology-aware,mutex,numa
defaultCores: 10
defaultMemory: 512
extraSchedulerNames:
- extra
hamiSchedulerNames:
- theirs
ignoredWorkloads:
- TFJob
keepInitShares: true
memoryFactor: 2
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
queue:
  minRuntime: 60
  movableSelectors:
  - matchLabels:
      a: b
  moves: evict
  movesPerHour: 7
  reserveAfter: 1800
  reserveShare: 30
resourceNames:
  cores: example.com/cores
  count: example.com/count
  memory: example.com/memory
  memoryPercentage: example.com/memorypercentage
  priority: example.com/priority
restartStrandedGroups: true
schedulerName: mine
stockNodeSelector:
  pool: stock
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
wholeCardCores: true
