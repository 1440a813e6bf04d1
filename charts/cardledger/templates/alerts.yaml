{{- if .Values.alerts.enabled -}}
{{- $scheduler := include "cardledger.schedulerName" . -}}
{{- $own := printf "scheduler=%q" $scheduler -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "cardledger.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.Values.alerts.labels | default dict) (include "cardledger.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    - name: {{ include "cardledger.clusterName" . }}
      rules:
        - alert: CardledgerNotReady
          expr: cardledger_ready{ {{- $own -}} } == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A replica has no current view of the cluster, so it binds nothing. Its /readyz says why.
        {{- if not .Values.shadow }}
        - alert: CardledgerNoLeader
          expr: absent(cardledger_leader{ {{- $own -}} } == 1 and cardledger_ready{ {{- $own -}} } == 1)
          for: 5m
          labels: {severity: critical, scheduler: {{ $scheduler | quote }}}
          annotations:
            summary: No replica is both ready and leading, so this scheduler's pods stay Pending.
        - alert: CardledgerCardOverbooked
          expr: max by (scheduler) (cardledger_overbooked_cards{ {{- $own -}} }) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Bound pods exceed a card. Another scheduler booked it too, or the card has shrunk.
        - alert: CardledgerNodeFaulty
          expr: >-
            max by (scheduler, reason)
            (cardledger_faulty_nodes{ {{- $own -}} , reason!~"CardCordoned|CardInMigMode"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: {{ `Some cards take no pods. "cardledger top {{ $labels.reason }}" shows their nodes.` }}
        - alert: CardledgerNodePausing
          expr: sum by (scheduler) (increase(cardledger_node_pauses_total{ {{- $own -}} }[15m])) > 2
          labels: {severity: warning}
          annotations:
            summary: Nodes keep pausing, as after failed admissions. "cardledger top NodePaused" shows why.
        - alert: CardledgerBindsFailing
          expr: >-
            sum by (scheduler) (rate(cardledger_binds_total{ {{- $own -}} , outcome="failed"}[10m]))
            / sum by (scheduler) (rate(cardledger_binds_total{ {{- $own -}} }[10m])) > 0.2
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a fifth of binds fail. The pods' BindingFailed events say why.
        - alert: CardledgerFilterSlow
          expr: >-
            histogram_quantile(0.99, sum by (scheduler, le)
            (rate(cardledger_call_seconds_bucket{ {{- $own -}} , verb="filter"}[10m]))) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: One filter call in a hundred takes over 250 ms. Check the extender's CPU.
        - alert: CardledgerGroupStranded
          expr: max by (scheduler) (cardledger_stranded_groups{ {{- $own -}} }) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A group holds cards and cannot finish. Its waiting pods have a GroupStranded event.
        - alert: CardledgerPodWaitsLong
          expr: max by (scheduler) (cardledger_longest_wait_seconds{ {{- $own -}} }) > 3600
          labels: {severity: info}
          annotations:
            summary: A pod has been refused for over an hour. The dashboard says why.
        {{- end }}
{{- end }}
