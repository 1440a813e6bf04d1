# Three replicas with 10000 MiB of a card each, and no limit on their cores.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 3
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits:
              nvidia.com/gpumem: 10000
