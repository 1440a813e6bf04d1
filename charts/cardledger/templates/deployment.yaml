{{- $certificate := include "cardledger.certificateSource" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ if .Values.shadow }}1{{ else }}{{ .Values.replicas }}{{ end }}
  # Time for kube-proxy to route to a new replica, before the rollout ends or an old replica goes.
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "cardledger.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := merge (include "cardledger.labels" . | fromYaml) (dict "hami.io/webhook" "ignore") (.Values.podLabels | default dict) }}
      labels:
        {{- toYaml $labels | nindent 8 }}
      {{- $checksum := include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
      annotations:
        {{- merge (dict "checksum/config" $checksum) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "cardledger.name" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      # Long enough for the slowest bind in flight to finish.
      terminationGracePeriodSeconds: {{ include "cardledger.bindSeconds" . | add 15 }}
      {{- include "cardledger.podSettings" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $own := dict "labelSelector" (dict "matchLabels" (include "cardledger.selectorLabels" $ | fromYaml)) }}
        {{- range . }}
        - {{ ternary . (merge (deepCopy .) $own) (hasKey . "labelSelector") | toYaml | indent 10 | trim }}
        {{- end }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        # Only preferred, so that a rollout on a single node can finish.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "cardledger.selectorLabels" . | nindent 20 }}
        {{- end }}
      containers:
        - {{ include "cardledger.extender" . | indent 10 | trim }}
        {{- if not .Values.shadow }}
        - {{ include "cardledger.kubeScheduler" . | indent 10 | trim }}
        {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "cardledger.name" . }}
        # Python's ssl module reads keys only from files; memory keeps them off the node's disk.
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
        {{- if has $certificate (list "secret" "cert-manager") }}
        - name: tls
          secret:
            secretName: {{ .Values.webhook.certificate.existingSecret | default (print (include "cardledger.name" .) "-issued") | quote }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
