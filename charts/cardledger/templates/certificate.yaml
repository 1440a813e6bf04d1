{{- $source := include "cardledger.certificateSource" . -}}
{{- $name := include "cardledger.name" . -}}
{{- if eq $source "self" -}}
# The extender fills it. Rendered empty, it is the same on every render, and the
# ServiceAccount needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  {{- include "cardledger.metadata" (list . "-tls") | nindent 2 }}
type: Opaque
{{- else if eq $source "cert-manager" -}}
{{- $issuer := .Values.webhook.certificate.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ $name }}-issued
  dnsNames:
    - {{ $name }}-webhook.{{ .Release.Namespace }}.svc
  issuerRef:
    {{- $issuer | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not $issuer }}
---
# Renewals are signed by one long-lived CA, so the API server trusts the old and the new
# certificate alike while the kubelet updates the pods' files.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "cardledger.metadata" (list . "") | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "cardledger.metadata" (list . "-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: cardledger webhook CA
  duration: 87600h
  secretName: {{ $name }}-ca
  issuerRef:
    kind: Issuer
    name: {{ $name }}-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "cardledger.metadata" (list . "-ca") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
