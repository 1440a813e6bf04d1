{{- with include "cardledger.placeholderOwner" . -}}
# Owns the pods that ask an autoscaler for nodes, so that they go with it: at an uninstall, or with the last pool.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cardledger.metadata" (list $ "-placeholders") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cardledger.metadata" (list $ "-placeholders") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ . }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cardledger.metadata" (list $ "-placeholders") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ . }}
{{ include "cardledger.subjects" $ }}
{{- end }}
