# A pod that names no memory gets 512 MiB.
defaultMemory: 512
