# Four pods that bind together. Only the PodGroup's CRD is needed, not the coscheduling plugin.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: llama
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: llama
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: llama}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "600"]
          resources:
            limits: {nvidia.com/gpu: 1}
