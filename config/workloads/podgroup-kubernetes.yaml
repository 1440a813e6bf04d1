# Four pods that bind together. For Kubernetes 1.36, with the API server's feature gate GenericWorkload on.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: llama
spec:
  schedulingPolicy:
    gang: {minCount: 4}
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
    spec:
      schedulingGroup: {podGroupName: llama}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "600"]
          resources:
            limits: {nvidia.com/gpu: 1}
