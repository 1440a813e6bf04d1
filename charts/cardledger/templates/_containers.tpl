{{/* The extender's variables, as a YAML list. Null means unset; "" is a value. */}}
{{- define "cardledger.env" -}}
{{- $env := dict -}}
{{- range $name, $value := .Values.env -}}
{{- if not (kindIs "invalid" $value) -}}
{{- $_ := set $env $name $value -}}
{{- end -}}
{{- end -}}
{{- if hasKey $env "GPU_REQUESTS" -}}
{{- if not (hasKey $env "GPU_LIMITS") -}}
{{- fail "env.GPU_REQUESTS is set without env.GPU_LIMITS: Kubernetes rejects a pod that requests a GPU with no limit. Set GPU_LIMITS alone" -}}
{{- else if ne $env.GPU_REQUESTS $env.GPU_LIMITS -}}
{{- fail (printf "env.GPU_REQUESTS (%q) differs from env.GPU_LIMITS (%q): Kubernetes rejects a pod whose GPU request is not its limit. Set GPU_LIMITS alone" $env.GPU_REQUESTS $env.GPU_LIMITS) -}}
{{- end -}}
{{- end -}}
{{- if hasKey $env "GPU_LIMITS" -}}
{{- $_ := set $env "GPU_REQUESTS" $env.GPU_LIMITS -}}
{{- $count := include "cardledger.countResource" . -}}
{{- if and $env.GPU_LIMITS (not (hasPrefix (print $count "=") $env.GPU_LIMITS)) -}}
{{- fail (printf "env.GPU_LIMITS is %q; write %s=N" $env.GPU_LIMITS $count) -}}
{{- end -}}
{{- end -}}
{{- range $name, $value := $env }}
- name: {{ $name | quote }}
  value: {{ $value | quote }}
{{- end -}}
{{- end -}}

{{/* Both contexts repeat their defaults for `helm upgrade --reuse-values` from an older chart, which brings none. */}}
{{- define "cardledger.containerSecurity" -}}
{{- $default := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
securityContext:
  {{- .Values.securityContext | default $default | toYaml | nindent 2 }}
{{- end -}}

{{/* What the replicas and the pod of `helm test` have in common. */}}
{{- define "cardledger.podSettings" -}}
{{- $default := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") -}}
enableServiceLinks: false
securityContext:
  {{- .Values.podSecurityContext | default $default | toYaml | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "cardledger.image" -}}
"{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- end -}}

{{- define "cardledger.extender" -}}
{{- $certificate := include "cardledger.certificateSource" . -}}
{{- $apiPort := include "cardledger.apiPort" . -}}
name: extender
image: {{ include "cardledger.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command:
  - cardledger
  - serve
  - --config=/etc/cardledger/config/settings.yaml
  # Whoever reaches this listener can bind pods, so it stays on the pod's loopback.
  - --listen=127.0.0.1:8888
  - --status-listen=:{{ .Values.status.port }}
  {{- if .Values.status.api }}
  - --status-api
  {{- end }}
  {{- if $apiPort }}
  - --api-listen=:{{ $apiPort }}
  - --api-service={{ .Release.Namespace }}/{{ include "cardledger.name" . }}
  {{- end }}
  {{- if .Values.shadow }}
  - --shadow
  {{- else }}
  - --leader-lease={{ .Release.Namespace }}/{{ include "cardledger.schedulerName" . }}
  {{- end }}
  {{- with include "cardledger.placeholderOwner" . }}
  - --placeholder-owner={{ $.Release.Namespace }}/{{ . }}
  {{- end }}
  {{- if $certificate }}
  - --webhook-listen=:{{ .Values.webhook.port }}
  {{- if eq $certificate "self" }}
  - --webhook-secret={{ .Release.Namespace }}/{{ include "cardledger.name" . }}-tls
  - --webhook-configuration={{ include "cardledger.clusterName" . }}
  {{- else }}
  - --webhook-cert-dir=/etc/cardledger/tls
  {{- end }}
  {{- end }}
{{- with include "cardledger.env" . }}
env:
  {{- trim . | nindent 2 }}
{{- end }}
ports:
  - name: status
    containerPort: {{ .Values.status.port }}
  {{- if $certificate }}
  - name: webhook
    containerPort: {{ .Values.webhook.port }}
  {{- end }}
  {{- if $apiPort }}
  - name: api
    containerPort: {{ $apiPort }}
  {{- end }}
# Not /readyz: a replica whose view of the cluster is stale still admits pods.
readinessProbe:
  httpGet:
    path: {{ if $certificate }}/readyz/webhook{{ else }}/healthz{{ end }}
    port: status
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet:
    path: /healthz
    port: status
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- if $certificate }}
# Keeps admitting pods until the Service has dropped this replica.
lifecycle:
  preStop:
    sleep:
      seconds: 5
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{ include "cardledger.containerSecurity" . }}
volumeMounts:
  - name: config
    mountPath: /etc/cardledger/config
    readOnly: true
  - name: tmp
    mountPath: /tmp
  {{- if has $certificate (list "secret" "cert-manager") }}
  - name: tls
    mountPath: /etc/cardledger/tls
    readOnly: true
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "cardledger.kubeScheduler" -}}
name: kube-scheduler
image: "{{ .Values.kubeScheduler.image.repository }}:{{ include "cardledger.kubeSchedulerTag" . }}"
imagePullPolicy: {{ .Values.kubeScheduler.image.pullPolicy }}
command:
  {{- include "cardledger.kubeSchedulerCommand" . | nindent 2 }}
# Asks the extender. When that is down, or stale while a standby is ready, the kubelet
# restarts this container, and kube-scheduler releases its Lease as it stops.
livenessProbe:
  httpGet:
    path: /healthz/leader
    port: {{ .Values.status.port }}
  initialDelaySeconds: 15
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
resources:
  {{- toYaml .Values.kubeScheduler.resources | nindent 2 }}
{{ include "cardledger.containerSecurity" . }}
volumeMounts:
  - name: config
    mountPath: /etc/cardledger/config
    readOnly: true
{{- end -}}
