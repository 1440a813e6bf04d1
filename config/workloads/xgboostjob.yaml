# A master with no GPU and four workers, which bind together.
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: llama
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers:
            - {name: xgboost, image: busybox, command: [sleep, "600"]}
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: xgboost
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
