# Three pods of two cards each, from a DRA driver. They start together or not at all.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-cards
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com, count: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: claims
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: two-cards}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [nvidia-smi]
          resources:
            claims: [{name: gpu}]
