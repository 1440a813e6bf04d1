# The chart's values for a.yaml as a live arm. It gets the pods labelled `arm: a`.
settings:
  schedulerName: arm-a
  defaultMemory: 0
webhook:
  objectSelector:
    matchLabels:
      arm: a
