# Two teams share eight cards of 16000 MiB. Each is sure of four, and borrows what the other leaves idle.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: cards
# No topologyName, so that Kueue chooses no nodes.
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-a
spec:
  cohortName: everyone
  namespaceSelector: {}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, cardledger.io/gpumem, cardledger.io/gpucores]
      flavors:
        - name: cards
          resources:
            - {name: cpu, nominalQuota: 128}
            - {name: memory, nominalQuota: 512Gi}
            # Each share of a card counts as one. Raise it for a team that shares cards.
            - {name: nvidia.com/gpu, nominalQuota: 4}
            - {name: cardledger.io/gpumem, nominalQuota: 64000}
            - {name: cardledger.io/gpucores, nominalQuota: 400}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: team-a
  namespace: default
spec:
  clusterQueue: team-a
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-b
spec:
  cohortName: everyone
  namespaceSelector: {}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, cardledger.io/gpumem, cardledger.io/gpucores]
      flavors:
        - name: cards
          resources:
            - {name: cpu, nominalQuota: 128}
            - {name: memory, nominalQuota: 512Gi}
            # Each share of a card counts as one. Raise it for a team that shares cards.
            - {name: nvidia.com/gpu, nominalQuota: 4}
            - {name: cardledger.io/gpumem, nominalQuota: 64000}
            - {name: cardledger.io/gpucores, nominalQuota: 400}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: team-b
  namespace: default
spec:
  clusterQueue: team-b
