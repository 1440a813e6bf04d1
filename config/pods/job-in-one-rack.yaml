# Four workers of two whole cards each. They start together in one rack, or not at all.
# The rack label must be one of the `topologyLevels` in the settings.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  # An eviction then restarts the workers. Without this it counts against backoffLimit.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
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
              nvidia.com/gpu: 2
