apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-scheduler
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/component: hami-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: hami-scheduler, hami.io/webhook: ignore}
    spec:
      containers:
        - {name: scheduler, image: hami}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-webhook
