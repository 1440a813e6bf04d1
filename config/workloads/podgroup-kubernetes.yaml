# Four pods that bind together. The API server needs the feature gate GenericWorkload, and this version of
# the API turned on. That is for Kubernetes 1.37: on 1.36, write v1alpha2.
apiVersion: scheduling.k8s.io/v1beta1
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
