scheduler:
  replicas: 1
