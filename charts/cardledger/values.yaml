image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: cardledger
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The settings file (docs/reference/settings.md). Each install in a cluster needs a schedulerName of its own.
settings: {}

# The extender's environment. GPU_LIMITS has three states, and GPU_REQUESTS follows it:
#   absent or null      a container that names GPU memory or cores but no count gets one card
#   "nvidia.com/gpu=2"  it gets two
#   ""                  the cluster is CPU-only, and GPU pods are refused
env: {}

# Only watch and compare: one replica, read-only rights, no webhook and no kube-scheduler.
shadow: false

# One leads; the others stand by and admit pods.
replicas: 2

resources:
  requests:
    cpu: 250m
    # The peak on 5,000 nodes and 150,000 pods, plus one call at the size limit.
    memory: 720Mi

kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty: the cluster's version, without a vendor's suffix.
    tag: ""
    pullPolicy: IfNotPresent
  # Flags after the chart's own, which they override.
  extraArgs: []
  resources:
    requests:
      cpu: 100m
      memory: 128Mi

webhook:
  enabled: true
  # The API server must be able to reach this port on the pods.
  port: 9443
  # Label selectors that narrow the pods that this install takes.
  namespaceSelector: {}
  objectSelector: {}
  # With neither of these, cardledger makes and renews its own certificate.
  certificate:
    # A Secret with tls.crt and tls.key, and the PEM of the CA that signed it.
    existingSecret: ""
    caBundle: ""
    certManager:
      enabled: false
      # Empty: the chart creates a CA and an Issuer.
      issuerRef: {}

# A ValidatingAdmissionPolicy that guards the pod annotations which record cards (docs/security.md).
admissionPolicy:
  # Unset: only writers may change those annotations. true: and a GPU pod must go through a scheduler that
  # books its cards. false: no policy.
  enabled: null
  # User names, besides this install and whoever may patch nodes.
  writers: []
  # With `enabled: true`: schedulers that GPU pods may name, besides those in the settings.
  otherSchedulerNames: []

# Lets the commands and the dashboard ask through the API server, under Kubernetes' RBAC.
apiService:
  enabled: true
  # The API server must be able to reach this port on the pods.
  port: 9444

# The listener for probes and metrics.
status:
  port: 9395
  # Serves the API and the dashboard here too, to anyone: for use behind a proxy of your own.
  api: false

networkPolicy:
  enabled: false
  # Who may reach webhook.port and apiService.port. Empty: anyone, since the API server is no pod to select.
  apiServerFrom: []
  # Who may reach status.port. Empty: nobody but the node, whose probes always pass.
  statusFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # More rules, as for one of extraContainers.
  extraIngress: []
  # Empty: not limited. The pods must reach the API server.
  egress: []

# Needs the Prometheus Operator's resource definitions.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# A PrometheusRule with the alerts of docs/reference/metrics.md.
alerts:
  enabled: false
  labels: {}
# A ConfigMap with files/grafana.json, labelled grafana_dashboard: "1" for Grafana's sidecar.
grafanaDashboard:
  enabled: false
  labels: {}

# Where cardledger's own pods run. settings.nodeSelector chooses the nodes whose cards it books.
nodeSelector: {}
tolerations: []
# Empty: replicas prefer different nodes.
affinity: {}
# One with no labelSelector selects the replicas.
topologySpreadConstraints: []
priorityClassName: system-cluster-critical
podLabels: {}
podAnnotations: {}

# These meet the `restricted` Pod Security level. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# They share the pod's loopback, on which anyone can bind pods (docs/security.md).
extraContainers: []
extraVolumes: []
# Of the extender's container.
extraVolumeMounts: []
