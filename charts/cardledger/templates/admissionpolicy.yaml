{{- if and (.Values.admissionPolicy).enabled (not .Values.shadow) -}}
{{- $name := include "cardledger.clusterName" . -}}
{{- $self := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "cardledger.name" .) -}}
{{- $writers := prepend .Values.admissionPolicy.writers $self -}}
{{- $hami := dig "hamiSchedulerNames" (list "hami-scheduler") (.Values.settings | default dict) -}}
{{- $booking := concat (include "cardledger.schedulerNames" . | fromJsonArray) $hami | uniq -}}
{{- $others := .Values.admissionPolicy.otherSchedulerNames | default list -}}

{{/* A device plugin that may not write fails every GPU pod on its node, for good. */}}
{{- range (lookup "apps/v1" "DaemonSet" "" "").items -}}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/component" "" .) "hami-device-plugin" -}}
{{- $account := dig "spec" "template" "spec" "serviceAccountName" "default" . -}}
{{- $plugin := printf "system:serviceaccount:%s:%s" .metadata.namespace $account -}}
{{- if not (has $plugin $writers) -}}
{{- fail (printf "admissionPolicy.writers lacks %s, which HAMi's device plugin runs as: every GPU pod would fail" $plugin) -}}
{{- end -}}
{{- end -}}
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A status update can change a pod's metadata too, and a Binding's is copied to its pod.
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-a-writer
      expression: |-
        !(request.userInfo.username in {{ toJson $writers }})
  variables:
    - name: before
      expression: |-
        oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}
    - name: after
      expression: |-
        has(object.metadata.annotations) ? object.metadata.annotations : {}
    - name: changedRecords
      expression: |-
        variables.before == variables.after ? [] : (
          variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) +
          variables.before.filter(key, !(key in variables.after))
        ).filter(key, key.matches({{ include "cardledger.recordPattern" . }}))
    - name: labelChanged
      expression: |-
        object.metadata.?labels[?"hami.io/vgpu-node"] !=
          (oldObject == null ? optional.none() : oldObject.metadata.?labels[?"hami.io/vgpu-node"])
    - name: isNewGpuPod
      expression: |-
        request.operation == "CREATE" && request.kind.kind == "Pod" &&
        {{ include "cardledger.allContainers" . }}.exists(c,
          c.?resources.?requests[?"{{ include "cardledger.countResource" . }}"].orValue("0") != "0")
        {{- if hasKey (.Values.settings | default dict) "stockNodeSelector" }}
        {{- /* A pod that selects stock nodes needs no booking. */}}
        && !dyn({{ toJson .Values.settings.stockNodeSelector }}).all(key,
          object.spec.?nodeSelector[?key] == optional.of(dyn({{ toJson .Values.settings.stockNodeSelector }})[key]))
        {{- end }}
  validations:
    - expression: variables.changedRecords.size() == 0 && !variables.labelChanged
      reason: Forbidden
      messageExpression: >-
        (variables.changedRecords.size() > 0 ? variables.changedRecords[0] : "the label hami.io/vgpu-node") +
        " records the pod's cards, so only admissionPolicy.writers may set, change or remove it. " +
        "Take an earlier run's records out of the manifest; if kubectl apply is still refused, " +
        "run kubectl apply set-last-applied with it"
    # With no booking, the device plugin fails the pod or gives it another pod's cards.
    - expression: |-
        !variables.isNewGpuPod || object.spec.schedulerName in {{ toJson $others }} ||
        object.spec.schedulerName in {{ toJson $booking }} && !has(object.spec.nodeName)
      reason: Forbidden
      message: >-
        a GPU pod needs a scheduler that books its cards: set schedulerName to {{ first $booking }} and leave
        nodeName out, or have its scheduler listed in admissionPolicy.otherSchedulerNames
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "cardledger.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
