image: {repository: marked/extender, tag: marked-tag, pullPolicy: Never}
imagePullSecrets:
- {name: marked-secret}
settings:
  schedulerName: mine
  extraSchedulerNames: [extra]
  hamiSchedulerNames: [theirs]
  nodeSelector: {pool: gpu}
  defaultMemory: 512
  defaultCores: 10
  nodePolicy: spread
  cardPolicy: binpack,spread,topology-aware,mutex,numa
  topologyLevels: [example.com/rack, kubernetes.io/hostname]
  preemption: report
  preemptionExempt:
    namespaces: [serving]
    podSelectors:
    - matchLabels: {a: b}
      matchExpressions:
      - key: c
        operator: In
        values: [d]
    kueue: false
  timeouts: {hold: 1, bind: 2, group: 3, room: 4, stale: 5, stuckLock: 6.5}
  webhook: {runtimeClassName: nvidia, overwriteEnv: true, corePolicy: force}
env: {GPU_LIMITS: nvidia.com/gpu=7, OTHER: marked-variable}
shadow: false
replicas: 7
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {cpu: '7'}
kubeScheduler:
  image: {repository: marked/scheduler, tag: marked-tag, pullPolicy: Never}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: '8'}
webhook:
  enabled: true
  port: 7001
  namespaceSelector:
    matchLabels: {ns: marked}
    matchExpressions:
    - key: marked-ns
      operator: In
      values: [marked]
  objectSelector:
    matchLabels: {pod: marked}
    matchExpressions:
    - key: marked-pod
      operator: In
      values: [marked]
  certificate:
    existingSecret: ''
    caBundle: ''
    certManager:
      enabled: false
      issuerRef: {}
status: {port: 7002}
serviceMonitor:
  enabled: true
  interval: 7s
  labels: {monitor: marked-monitor}
alerts:
  enabled: true
  labels: {alerts: marked-alerts}
nodeSelector: {pool: marked-pool}
tolerations:
- {key: marked-taint}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 1
      preference:
        matchExpressions:
        - {key: marked-affinity, operator: Exists}
priorityClassName: marked-class
podLabels: {label: marked-label}
podAnnotations: {note: marked-note}
