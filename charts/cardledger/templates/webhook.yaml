{{- $source := include "cardledger.certificateSource" . -}}

{{/* The operator's selector, with HAMi's opt-out label. */}}
{{- define "cardledger.webhookSelector" -}}
{{- $selector := deepCopy (. | default dict) -}}
{{- $optOut := dict "key" "hami.io/webhook" "operator" "NotIn" "values" (list "ignore") -}}
{{- set $selector "matchExpressions" (prepend ($selector.matchExpressions | default list) $optOut) | toYaml -}}
{{- end -}}

{{/* Takes the root context and a path. */}}
{{- define "cardledger.webhookTarget" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 10
# A later webhook may add a container.
reinvocationPolicy: IfNeeded
clientConfig:
  {{- with $root.Values.webhook.certificate.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
  service:
    namespace: {{ $root.Release.Namespace | quote }}
    name: {{ include "cardledger.name" $root }}-webhook
    port: {{ $root.Values.webhook.port }}
    path: {{ last . }}
{{- end -}}

{{- define "cardledger.webhookCall" -}}
{{ include "cardledger.webhookTarget" (list . "/webhook") }}
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pods]
namespaceSelector:
  {{- include "cardledger.webhookSelector" .Values.webhook.namespaceSelector | nindent 2 }}
objectSelector:
  {{- include "cardledger.webhookSelector" .Values.webhook.objectSelector | nindent 2 }}
{{- end -}}

{{- define "cardledger.namesNoOtherScheduler" -}}
- name: names-no-other-scheduler
  expression: |-
    object.spec.schedulerName == "default-scheduler" ||
    object.spec.schedulerName in {{ include "cardledger.schedulerNames" . }}
{{- end -}}

{{- if $source -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "cardledger.clusterName" . }}
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
  {{- if eq $source "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "cardledger.name" . }}
  {{- end }}
webhooks:
  # Unedited, these pods would run wrongly or never, so they fail while the webhook is down.
  - name: pods.cardledger.io
    failurePolicy: Fail
    {{- include "cardledger.webhookCall" . | nindent 4 }}
    matchConditions:
      {{- include "cardledger.namesNoOtherScheduler" . | nindent 6 }}
      # The API server has copied limits to requests by now.
      - name: asks-for-gpu-or-topology
        expression: |-
          {{ include "cardledger.allContainers" . }}.exists(c,
            has(c.resources) && has(c.resources.requests) && c.resources.requests.exists(name,
              name.matches({{ include "cardledger.resourcePattern" . }}) &&
              (c.resources.requests[name] != "0" || !("{{ include "cardledger.countResource" . }}" in c.resources.requests))))
          || has(object.metadata.annotations) && object.metadata.annotations.exists(key,
            key.matches("^kueue[.]x-k8s[.]io/podset-((required|preferred|unconstrained)-topology|slice-.*)$"))
  {{- if dig "webhook" "overwriteEnv" false (.Values.settings | default dict) }}
  # CPU pods need the edit too, but must never wait for this webhook.
  - name: cpu-pods.cardledger.io
    failurePolicy: Ignore
    {{- include "cardledger.webhookCall" . | nindent 4 }}
    matchConditions:
      {{- include "cardledger.namesNoOtherScheduler" . | nindent 6 }}
  {{- end }}
  {{- $marks := list }}
  {{- $specMarks := list "resourceClaims" }}
  {{- range include "cardledger.workloads" . | fromJsonArray }}
  {{- $marks = concat $marks .marks | uniq }}
  {{- $specMarks = concat $specMarks .specMarks | uniq }}
  {{- end }}
  # A head or launcher that asks for no GPU is planned with its workers, and a pod's claims may be for cards.
  # Without this edit they run all the same.
  - name: members.cardledger.io
    failurePolicy: Ignore
    {{- include "cardledger.webhookCall" . | nindent 4 }}
    matchConditions:
      - name: names-no-scheduler
        expression: object.spec.schedulerName == "default-scheduler"
      - name: has-a-workload-or-claims
        expression: |-
          {{ toJson $marks }}.exists(key,
            has(object.metadata.labels) && key in object.metadata.labels ||
            has(object.metadata.annotations) && key in object.metadata.annotations)
          {{- range $specMarks }}
          || has(object.spec.{{ . }})
          {{- end }}
  # Any pod's manifest can carry an earlier run's records, which the admission policy would refuse. So this has
  # no selectors, and no pod waits for it.
  - name: records.cardledger.io
    failurePolicy: Ignore
    {{- include "cardledger.webhookTarget" (list . "/webhook/records") | nindent 4 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE{{ if include "cardledger.guardsRecords" . }}, UPDATE{{ end }}]
        resources: [pods]
    matchConditions:
      - name: brings-or-changes-records
        expression: |-
          request.operation == "CREATE" ? (
            object.metadata.?labels[?"hami.io/vgpu-node"].hasValue() ||
            object.metadata.?annotations.orValue({}).exists(key, key.matches({{ include "cardledger.recordPattern" . }}))
          ) : (
            !{{ include "cardledger.isListedWriter" . }} && (
              object.metadata.?labels[?"hami.io/vgpu-node"] != oldObject.metadata.?labels[?"hami.io/vgpu-node"] ||
              oldObject.metadata.?annotations.orValue({}).exists(key,
                object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key] &&
                key.matches({{ include "cardledger.recordPattern" . }}))
            ) &&
            oldObject.metadata.?annotations.orValue({}).exists(key, key.matches({{ include "cardledger.ownRecordPattern" . }})) &&
            !{{ include "cardledger.mayWriteNodes" . }}
          )
{{- end }}
