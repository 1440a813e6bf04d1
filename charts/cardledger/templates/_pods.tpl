{{/* What the webhook's configuration and the admission policy both ask about a pod, in CEL. */}}

{{/* The annotations that only a scheduler or a device plugin writes. A test holds this equal to the webhook's. */}}
{{- define "cardledger.recordPattern" -}}
"^(hami[.]io/(vgpu-(node|time|mig-allocations)|bind-(phase|time)|.+-(allocated|to-allocate))|cardledger[.]io/(wake|fence|preemption-room|queue|booking-.+))$"
{{- end -}}

{{- define "cardledger.allContainers" -}}
(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
{{- end -}}

{{/* Those of the records that show NVIDIA cards to be booked or held. */}}
{{- define "cardledger.ownRecordPattern" -}}
"^(hami[.]io/vgpu-(devices-.+|mig-allocations)|cardledger[.]io/(wake|fence|preemption-room|queue|booking-.+))$"
{{- end -}}

{{/* Empty where the admission policy is off. Unset is not false. */}}
{{- define "cardledger.guardsRecords" -}}
{{- if not (or .Values.shadow (eq (toString (.Values.admissionPolicy).enabled) "false")) }}true{{ end -}}
{{- end -}}

{{- define "cardledger.isListedWriter" -}}
{{- $self := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "cardledger.name" .) -}}
(request.userInfo.username in {{ prepend ((.Values.admissionPolicy).writers | default list) $self | toJson }})
{{- end -}}

{{/* Whoever may change a node can rewrite its cards anyway. Schedulers and device plugins need it for the node lock. */}}
{{- define "cardledger.mayWriteNodes" -}}
(authorizer.group("").resource("nodes").check("patch").allowed() || authorizer.group("").resource("nodes").check("update").allowed())
{{- end -}}
