# Kubeflow Trainer makes a JobSet of this, whose four pods bind together.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: llama
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    numNodes: 4
    command: [sleep, "600"]
    resourcesPerNode:
      limits: {nvidia.com/gpu: 1}
