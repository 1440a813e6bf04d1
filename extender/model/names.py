"""The labels and annotations that belong to no source of cards and no kind of workload."""

HOSTNAME = "kubernetes.io/hostname"

# On pods, our own
WAKE = "cardledger.io/wake"
FENCE = "cardledger.io/fence"
RESERVATION = "cardledger.io/preemption-room"
# Followed by a digest of the pod's UID.
BOOKING_PREFIX = "cardledger.io/booking-"
