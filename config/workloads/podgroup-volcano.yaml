# Four pods that bind together. They must not name Volcano as their scheduler.
apiVersion: scheduling.volcano.sh/v1beta1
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
      annotations: {scheduling.k8s.io/group-name: llama}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "600"]
          resources:
            limits: {nvidia.com/gpu: 1}
