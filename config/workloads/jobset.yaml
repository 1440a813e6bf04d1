# A driver with no GPU, and two Jobs of two GPU pods. All five pods bind together.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llama
spec:
  replicatedJobs:
    - name: driver
      replicas: 1
      template:
        spec:
          parallelism: 1
          completions: 1
          template:
            spec:
              restartPolicy: Never
              containers:
                - {name: main, image: busybox, command: [sleep, "600"]}
    - name: worker
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox
                  command: [sleep, "600"]
                  resources:
                    limits: {nvidia.com/gpu: 1}
