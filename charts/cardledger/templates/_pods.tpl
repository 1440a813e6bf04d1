{{/* What the webhook's configuration and the admission policy both ask about a pod, in CEL. */}}

{{/* The annotations that only a scheduler or a device plugin writes. A test holds this equal to the webhook's. */}}
{{- define "cardledger.recordPattern" -}}
"^(hami[.]io/(vgpu-(node|time|mig-allocations)|bind-(phase|time)|.+-(allocated|to-allocate))|cardledger[.]io/(wake|fence|preemption-room|queue|booking-.+))$"
{{- end -}}

{{- define "cardledger.allContainers" -}}
(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
{{- end -}}
