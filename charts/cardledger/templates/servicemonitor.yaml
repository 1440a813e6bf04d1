{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "cardledger.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.serviceMonitor.labels | default dict) (include "cardledger.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "cardledger.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: status
  endpoints:
    - port: status
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with include "cardledger.scraperToken" . }}
      authorization:
        credentials: {name: {{ . }}, key: token}
      {{- end }}
      # The namespace and pod of a booking are the workload's, not the scraped pod's.
      honorLabels: true
{{- end }}
