{{/* Vendors report versions such as v1.33.4-eks-abc123, for which no upstream image exists. */}}
{{- define "cardledger.kubeSchedulerTag" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{ .Values.kubeScheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) }}
{{- end -}}

{{/* The 34 of 1.34: the image's where its tag says, else the cluster's. */}}
{{- define "cardledger.kubeSchedulerMinor" -}}
{{- $tagged := regexFind "^v?1[.][3-9][0-9]" (include "cardledger.kubeSchedulerTag" .) -}}
{{ (semver ($tagged | default .Capabilities.KubeVersion.Version)).Minor }}
{{- end -}}

{{/* A flag that it does not take ends kube-scheduler, so each goes only to versions that are known to. */}}
{{- define "cardledger.kubeSchedulerCommand" -}}
{{- $minor := include "cardledger.kubeSchedulerMinor" . | int -}}
- kube-scheduler
- --config=/etc/cardledger/config/scheduler.yaml
- --secure-port=0
{{- if le $minor 37 }}
# Else a pod that names card memory can sleep for five minutes after a node with room has come.
- --pod-max-in-unschedulable-pods-duration=30s
{{- end }}
{{- if and (has $minor (list 36 37)) (not (include "cardledger.sharesSchedulerName" .)) }}
{{- if eq $minor 37 }}
# 1.37 locks the next gate on, unless it runs as 1.36.
- --emulated-version=1.36
{{- end }}
- --feature-gates=DRAExtendedResource=false
{{- end }}
{{- range .Values.kubeScheduler.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}
