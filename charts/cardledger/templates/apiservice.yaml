{{- if include "cardledger.apiPort" . -}}
{{- $group := include "cardledger.apiGroup" . -}}
# The replicas keep the APIService, and only while they answer, since one that is down holds up the deletion
# of every namespace. They make this role its owner, so that the two go together.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $group }}:api-service
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
rules:
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1.{{ $group }}]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: ["{{ $group }}:api-service"]
    verbs: [get]
  # Where the API server publishes the CA of its proxy.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $group }}:api-service
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $group }}:api-service
{{ include "cardledger.subjects" . }}
{{- end }}
