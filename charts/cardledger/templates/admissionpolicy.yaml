{{- $policy := .Values.admissionPolicy | default dict -}}
{{- if include "cardledger.guardsRecords" . -}}
{{- $name := include "cardledger.clusterName" . -}}
{{- $hami := dig "hamiSchedulerNames" (list "hami-scheduler") (.Values.settings | default dict) -}}
{{- $booking := concat (include "cardledger.schedulerNames" . | fromJsonArray) $hami | uniq -}}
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
    - name: not-a-listed-writer
      expression: |-
        !{{ include "cardledger.isListedWriter" . }}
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
    # Other vendors' plugins write some of the same keys on their pods, and need no right on nodes for that.
    - name: holdsOurCards
      expression: |-
        [variables.before, variables.after].exists(annotations,
          annotations.exists(key, key.matches({{ include "cardledger.ownRecordPattern" . }})))
    {{- if $policy.enabled }}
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
    {{- end }}
  validations:
    - expression: |-
        variables.changedRecords.size() == 0 && !variables.labelChanged || !variables.holdsOurCards ||
        {{ include "cardledger.mayWriteNodes" . }}
      reason: Forbidden
      messageExpression: >-
        (variables.changedRecords.size() > 0 ? variables.changedRecords[0] : "the label hami.io/vgpu-node") +
        " records the pod's cards, so only those who may patch nodes, and admissionPolicy.writers, may set, " +
        "change or remove it. Take an earlier run's records out of the manifest; if kubectl apply is still " +
        "refused, run kubectl apply set-last-applied with it"
    {{- if $policy.enabled }}
    # With no booking, the device plugin fails the pod or gives it another pod's cards.
    - expression: |-
        !variables.isNewGpuPod || object.spec.schedulerName in {{ $policy.otherSchedulerNames | default list | toJson }} ||
        object.spec.schedulerName in {{ toJson $booking }} && !has(object.spec.nodeName)
      reason: Forbidden
      message: >-
        a GPU pod needs a scheduler that books its cards: set schedulerName to {{ first $booking }} and leave
        nodeName out, or have its scheduler listed in admissionPolicy.otherSchedulerNames
    {{- end }}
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
