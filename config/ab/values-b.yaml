# The chart's values for b.yaml as a live arm. It gets the pods labelled `arm: b`.
settings:
  schedulerName: arm-b
  defaultMemory: 512
webhook:
  objectSelector:
    matchLabels:
      arm: b
