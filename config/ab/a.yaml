# No default: a pod that names no memory gets its whole card.
defaultMemory: 0
