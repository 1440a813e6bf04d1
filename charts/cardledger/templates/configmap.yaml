{{- $levels := dig "topologyLevels" list (.Values.settings | default dict) -}}
{{- if has "kubernetes.io/hostname" (initial $levels) -}}
{{- fail "settings.topologyLevels must go from widest to narrowest, with kubernetes.io/hostname last" -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
data:
  settings.yaml: |
    {{- .Values.settings | default dict | toYaml | nindent 4 }}
  {{- if not .Values.shadow }}
  # What `cardledger scheduler-config` prints for these settings.
  scheduler.yaml: |
    {{- include "cardledger.profile" . | nindent 4 }}
  {{- end }}
