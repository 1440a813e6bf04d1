{{/*
Always starts with "cardledger": the API server calls webhooks in the order of their
configurations' names, and a canary must come before "hami-webhook".
*/}}
{{- define "cardledger.name" -}}
{{- $name := ternary .Release.Name (print "cardledger-" .Release.Name) (hasPrefix "cardledger" .Release.Name) -}}
{{- $name = replace "." "-" $name -}}
{{- if gt (len $name) 55 -}}
{{- $name = printf "%s-%s" (trunc 46 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* For objects that no namespace keeps apart. */}}
{{- define "cardledger.clusterName" -}}
{{ include "cardledger.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "cardledger.selectorLabels" -}}
app.kubernetes.io/name: cardledger
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cardledger.labels" -}}
{{ include "cardledger.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes the root context and a suffix for the name. */}}
{{- define "cardledger.metadata" -}}
{{- $root := first . -}}
name: {{ include "cardledger.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "cardledger.labels" $root | nindent 2 }}
{{- end -}}

{{- define "cardledger.schedulerName" -}}
{{ dig "schedulerName" "cardledger" (.Values.settings | default dict) }}
{{- end -}}

{{/* A JSON list: the install's own name, then the others that it serves. */}}
{{- define "cardledger.schedulerNames" -}}
{{- $extra := dig "extraSchedulerNames" list (.Values.settings | default dict) -}}
{{ append (prepend $extra (include "cardledger.schedulerName" .)) (include "cardledger.sharesSchedulerName" .) | compact | uniq | toJson }}
{{- end -}}

{{/* The profile without DRA. Empty where no class may map an extended resource. */}}
{{- define "cardledger.sharesSchedulerName" -}}
{{- if dig "dra" "extendedResources" true (.Values.settings | default dict) -}}
{{ include "cardledger.schedulerName" . }}.shares
{{- end -}}
{{- end -}}

{{/* Where the webhook's certificate comes from: "self", "secret" or "cert-manager". Empty with no webhook. */}}
{{- define "cardledger.certificateSource" -}}
{{- if and .Values.webhook.enabled (not .Values.shadow) -}}
{{- with .Values.webhook.certificate -}}
{{- if and .existingSecret .certManager.enabled -}}
{{- fail "webhook.certificate: set existingSecret or certManager.enabled, not both" -}}
{{- else if ne (empty .existingSecret) (empty .caBundle) -}}
{{- fail "webhook.certificate: existingSecret and caBundle go together, since the API server needs the CA that signed the Secret's certificate" -}}
{{- else if .existingSecret -}}
secret
{{- else if .certManager.enabled -}}
cert-manager
{{- else -}}
self
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* A JSON object: settings.resourceNames, with its defaults. */}}
{{- define "cardledger.resourceNames" -}}
{{- $names := dict "count" "nvidia.com/gpu" "memory" "nvidia.com/gpumem" "cores" "nvidia.com/gpucores" -}}
{{- $names = merge $names (dict "memoryPercentage" "nvidia.com/gpumem-percentage" "priority" "nvidia.com/priority") -}}
{{- $names = mergeOverwrite $names (dig "resourceNames" dict (.Values.settings | default dict)) -}}
{{- if lt (values $names | uniq | len) (len $names) -}}
{{- fail "settings.resourceNames gives one name to two resources" -}}
{{- end -}}
{{ toJson $names }}
{{- end -}}

{{/* A JSON string: the pattern of the resources by which a pod asks for a GPU. */}}
{{- define "cardledger.resourcePattern" -}}
{{- $names := include "cardledger.resourceNames" . | fromJson | values | sortAlpha -}}
{{- $pattern := join "|" $names | replace "." "[.]" -}}
{{- if hasKey (.Values.settings | default dict) "stockNodeSelector" -}}
{{- $pattern = print $pattern "|nvidia[.]com/gpu|nvidia[.]com/(mig-.+|gpu[.]shared)" -}}
{{- end -}}
{{ printf "^(%s)$" $pattern | toJson }}
{{- end -}}

{{- define "cardledger.countResource" -}}
{{ (include "cardledger.resourceNames" . | fromJson).count }}
{{- end -}}

{{/* As in extender/cluster/reports.py. */}}
{{- define "cardledger.apiGroup" -}}
{{ include "cardledger.schedulerName" . }}.cardledger.io
{{- end -}}

{{/* Empty with no APIService. `helm upgrade --reuse-values` from an older chart brings no `apiService`. */}}
{{- define "cardledger.apiPort" -}}
{{- $api := .Values.apiService | default dict -}}
{{- if and (dig "enabled" true $api) (not .Values.shadow) }}{{ dig "port" 9444 $api }}{{ end -}}
{{- end -}}

{{/* The Secret with the ServiceMonitor's token. Empty where none is needed: a shadow has no series that name pods. */}}
{{- define "cardledger.scraperToken" -}}
{{- if and .Values.serviceMonitor.enabled (not .Values.shadow) (not .Values.status.api) -}}
{{ include "cardledger.name" . }}-metrics
{{- end -}}
{{- end -}}

{{/* The ConfigMap that owns the placeholders. Empty where no node is asked for. */}}
{{- define "cardledger.placeholderOwner" -}}
{{- if and (get (.Values.settings | default dict) "nodePools") (not .Values.shadow) -}}
{{ include "cardledger.name" . }}-placeholders
{{- end -}}
{{- end -}}
