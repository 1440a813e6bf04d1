{{- if (.Values.grafanaDashboard).enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cardledger.name" . }}-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.grafanaDashboard.labels | default dict) (dict "grafana_dashboard" "1") (include "cardledger.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  cardledger.json: |
    {{- .Files.Get "files/grafana.json" | nindent 4 }}
{{- end }}
