# The workers are created only once their leader is ready. Their cards are held from the moment that it binds.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llama
spec:
  replicas: 1
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        containers:
          - name: main
            image: busybox
            command: [sleep, infinity]
            resources:
              limits: {nvidia.com/gpu: 1}
