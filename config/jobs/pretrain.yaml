# Three workers of eight whole cards each, in one rack. The sandbox has only two such nodes, so all three wait.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  parallelism: 3
  completions: 3
  completionMode: Indexed
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, "3600"]
          resources:
            limits:
              nvidia.com/gpu: 8
