{{- if not .Values.shadow -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
spec:
  # Not minAvailable, which would block a node's drain when there is one replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cardledger.selectorLabels" . | nindent 6 }}
{{- end }}
