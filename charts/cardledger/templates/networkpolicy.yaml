{{- if (.Values.networkPolicy).enabled -}}
{{- $policy := .Values.networkPolicy -}}
{{- $ports := list -}}
{{- if include "cardledger.certificateSource" . }}{{ $ports = append $ports (dict "port" "webhook") }}{{ end -}}
{{- if include "cardledger.apiPort" . }}{{ $ports = append $ports (dict "port" "api") }}{{ end -}}
{{- $ingress := $policy.extraIngress | default list -}}
{{- with $policy.statusFrom }}{{ $ingress = prepend $ingress (dict "from" . "ports" (list (dict "port" "status"))) }}{{ end -}}
{{- if $ports -}}
{{- $rule := dict "ports" $ports -}}
{{- with $policy.apiServerFrom }}{{ $_ := set $rule "from" . }}{{ end -}}
{{- $ingress = prepend $ingress $rule -}}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cardledger.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- toYaml $ingress | nindent 4 }}
  {{- with $policy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
