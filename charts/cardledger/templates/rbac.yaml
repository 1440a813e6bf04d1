{{- $name := include "cardledger.name" . -}}
{{- $clusterName := include "cardledger.clusterName" . -}}
{{- $schedulerName := include "cardledger.schedulerName" . -}}
{{- $ownCertificate := eq (include "cardledger.certificateSource" .) "self" -}}

{{- define "cardledger.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "cardledger.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, resourcequotas, namespaces]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  {{- if dig "dra" "drivers" true (.Values.settings | default dict) }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  {{- end }}
  {{- range include "cardledger.workloads" . | fromJsonArray }}
  {{- range .resources }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  {{- if not .Values.shadow }}
  # The node lock; fencing, waking and labelling pods; guarding both from autoscalers.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- $settings := .Values.settings | default dict }}
  {{- if has "evict" (list (dig "preemption" "evict" $settings) (get ($settings.queue | default dict) "moves") (get ($settings.idle | default dict) "action")) }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- end }}
  {{- if not (or .Values.shadow .Values.status.api) }}
  # Whether a scraper's token may read the series that name pods.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if $ownCertificate }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $clusterName }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $clusterName }}
{{ include "cardledger.subjects" . }}
{{- if not .Values.shadow }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
# The cluster's own role, which grows with what its version of kube-scheduler reads. The binding
# is named after the scheduler, so that Helm refuses a second install with the same schedulerName.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cardledger:schedulerName:{{ $schedulerName }}:{{ . }}
  labels:
    {{- include "cardledger.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:{{ . }}
{{ include "cardledger.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
rules:
  # Kubernetes cannot limit "create" to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $schedulerName | quote }}]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["{{ $schedulerName }}.standby"]
    verbs: [get, patch]
  # The history of evictions, and the card-hours of today and of each month. The extender creates them, so
  # that they outlast the release.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - "{{ $schedulerName }}.history"
      - "{{ $schedulerName }}.usage"
      {{- range until 15 }}
      - "{{ $schedulerName }}.usage-{{ . }}"
      {{- end }}
    verbs: [get, create, patch]
  {{- if $ownCertificate }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
{{ include "cardledger.subjects" . }}
{{- end }}
