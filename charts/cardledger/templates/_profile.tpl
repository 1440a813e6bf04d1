{{/* Whole seconds: the longest that kube-scheduler waits for a bind. */}}
{{- define "cardledger.bindSeconds" -}}
{{ dig "timeouts" "bind" 60 (.Values.settings | default dict) | ceil | int }}
{{- end -}}

{{/* A test holds this equal to extender/cli/profile.py, which gives the reasons. */}}
{{- define "cardledger.profile" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  qps: 500
  burst: 1000
leaderElection:
  leaderElect: true
  resourceName: {{ include "cardledger.schedulerName" . | quote }}
  resourceNamespace: {{ .Release.Namespace | quote }}
percentageOfNodesToScore: 100
profiles:
{{- $resources := include "cardledger.resourceNames" . | fromJson }}
{{- range include "cardledger.schedulerNames" . | fromJsonArray }}
  - schedulerName: {{ quote . }}
    plugins:
      {{- if eq . (include "cardledger.sharesSchedulerName" $) }}
      multiPoint:
        disabled:
          - name: DynamicResources
      {{- end }}
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
          - name: VolumeBinding
    pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources:
            - {{ $resources.memory }}
            - {{ $resources.memoryPercentage }}
            - {{ $resources.cores }}
            - {{ $resources.priority }}
      - name: PodTopologySpread
        args:
          defaultingType: List
          defaultConstraints: []
      - name: InterPodAffinity
        args:
          ignorePreferredTermsOfExistingPods: true
          hardPodAffinityWeight: 0
{{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    ignorable: false
    httpTimeout: {{ include "cardledger.bindSeconds" . }}s
{{- end -}}
