{{- if not .Values.shadow -}}
{{- $group := include "cardledger.apiGroup" . -}}
# Bound in a namespace, it shows that namespace's pods. Bound to the cluster, it shows everything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $group }}:view
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [{{ $group }}]
    resources: [reports, reports/v1, reports/metrics]
    verbs: [get]
{{- if include "cardledger.scraperToken" . }}
---
# Prometheus sends this account's token, which is good for nothing else, in place of its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cardledger.metadata" (list . "-metrics") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $group }}:metrics
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
rules:
  - apiGroups: [{{ $group }}]
    resources: [reports/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $group }}:metrics
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $group }}:metrics
subjects:
  - kind: ServiceAccount
    name: {{ include "cardledger.name" . }}-metrics
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "cardledger.metadata" (list . "-metrics") | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ include "cardledger.name" . }}-metrics
type: kubernetes.io/service-account-token
{{- end }}
{{- end }}
