apiVersion: v1
kind: Service
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
    app.kubernetes.io/component: status
spec:
  selector:
    {{- include "cardledger.selectorLabels" . | nindent 4 }}
  ports:
    - name: status
      port: {{ .Values.status.port }}
      targetPort: status
    {{- with include "cardledger.apiPort" . }}
    {{- if has (int .) (list (int $.Values.status.port) (int $.Values.webhook.port)) }}
    {{- fail "apiService.port must differ from status.port and webhook.port" }}
    {{- end }}
    - name: api
      port: {{ . }}
      targetPort: api
    {{- end }}
{{- if include "cardledger.certificateSource" . }}
{{- if eq (int .Values.status.port) (int .Values.webhook.port) }}
{{- fail "status.port and webhook.port must differ" }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "cardledger.metadata" (list . "-webhook") | nindent 2 }}
spec:
  selector:
    {{- include "cardledger.selectorLabels" . | nindent 4 }}
  ports:
    - name: webhook
      port: {{ .Values.webhook.port }}
      targetPort: webhook
{{- end }}
