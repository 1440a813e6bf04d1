{{- if not .Values.shadow -}}
# `helm test`. The pod asks for no GPU and has no rights. It runs only if this install's kube-scheduler and
# extender bind it, and passes only if the webhook has dropped what looks like an earlier run's record.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "cardledger.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  # Not the replicas' labels, by which the Services choose their pods.
  labels:
    {{- merge (dict "app.kubernetes.io/name" "cardledger-test" "hami.io/webhook" "ignore") (include "cardledger.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- if .Values.webhook.enabled }}
    hami.io/helm-test-allocated: the API server did not reach the webhook
    {{- end }}
spec:
  schedulerName: {{ include "cardledger.schedulerName" . }}
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "cardledger.podSettings" . | nindent 2 }}
  containers:
    - name: test
      image: {{ include "cardledger.image" . }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [python, -c, "import os; raise SystemExit(os.environ['FAULT'] or 0)"]
      env:
        - name: FAULT
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['hami.io/helm-test-allocated']
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 64Mi}
      {{- include "cardledger.containerSecurity" . | nindent 6 }}
{{- end }}
