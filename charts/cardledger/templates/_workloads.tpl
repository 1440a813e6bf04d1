{{/*
The optional kinds of workload that `settings.ignoredWorkloads` leaves on, as a JSON list. Each has its API
group, its resource, and the label or annotation by which its pods can be told.
*/}}
{{- define "cardledger.workloads" -}}
{{- $kubeflow := "training.kubeflow.org/job-name" -}}
{{- $table := dict
  "LeaderWorkerSet" (list "leaderworkerset.x-k8s.io" "leaderworkersets" "leaderworkerset.sigs.k8s.io/name")
  "JobSet" (list "jobset.x-k8s.io" "jobsets" "jobset.sigs.k8s.io/jobset-name")
  "PyTorchJob" (list "kubeflow.org" "pytorchjobs" $kubeflow)
  "TFJob" (list "kubeflow.org" "tfjobs" $kubeflow)
  "XGBoostJob" (list "kubeflow.org" "xgboostjobs" $kubeflow)
  "PaddleJob" (list "kubeflow.org" "paddlejobs" $kubeflow)
  "JAXJob" (list "kubeflow.org" "jaxjobs" $kubeflow)
  "MPIJob" (list "kubeflow.org" "mpijobs" $kubeflow)
  "RayCluster" (list "ray.io" "rayclusters" "ray.io/cluster")
  "CoschedulingPodGroup" (list "scheduling.x-k8s.io" "podgroups" "scheduling.x-k8s.io/pod-group")
  "VolcanoPodGroup" (list "scheduling.volcano.sh" "podgroups" "scheduling.k8s.io/group-name" "scheduling.volcano.sh/group-name")
  "KubernetesPodGroup" (list "scheduling.k8s.io" "podgroups")
-}}
{{- $ignored := dig "ignoredWorkloads" list (.Values.settings | default dict) -}}
{{- $known := concat (keys $table | sortAlpha) (list "Job" "group") -}}
{{- range $ignored -}}
{{- if not (has . $known) -}}
{{- fail (printf "settings.ignoredWorkloads has %q; choose from %s" . (join ", " $known)) -}}
{{- end -}}
{{- end -}}
{{- $kept := list -}}
{{- range $kind, $row := $table -}}
{{- if not (has $kind $ignored) -}}
{{- $kept = append $kept (dict "group" (index $row 0) "resource" (index $row 1) "marks" (rest (rest $row))) -}}
{{- end -}}
{{- end -}}
{{- toJson $kept -}}
{{- end -}}
