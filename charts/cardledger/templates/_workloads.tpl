{{/*
The rows of files/workloads.yaml that `settings.ignoredWorkloads` leaves on, as a JSON list.
*/}}
{{- define "cardledger.workloads" -}}
{{- $table := .Files.Get "files/workloads.yaml" | fromYaml -}}
{{- $ignored := dig "ignoredWorkloads" list (.Values.settings | default dict) -}}
{{- range $ignored -}}
{{- if not (hasKey $table .) -}}
{{- fail (printf "settings.ignoredWorkloads has %q; choose from %s" . (keys $table | sortAlpha | join ", ")) -}}
{{- end -}}
{{- end -}}
{{- $kept := list -}}
{{- range $kind, $row := $table -}}
{{- if not (has $kind $ignored) -}}
{{- $kept = append $kept $row -}}
{{- end -}}
{{- end -}}
{{- toJson $kept -}}
{{- end -}}
