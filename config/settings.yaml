# An example for `cardledger serve --config`. Every key is optional; docs/reference/settings.md has them all.
schedulerName: cardledger
# MiB for a container that names no card memory. 0: the whole card.
defaultMemory: 0
cardPolicy: spread
topologyLevels: [example.com/block, example.com/rack]
# After half an hour of waiting, cards are reserved for a job. The default is never.
queue:
  reserveAfter: 1800
preemption: evict
preemptionExempt:
  namespaces: [kube-system]
