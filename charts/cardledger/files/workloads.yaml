# Written by `make chart-kinds` from extender/workloads/kinds.py. For each kind: the resources that
# must be read for it alone, and the labels, annotations and fields by which its pods can be told.
CoschedulingPodGroup:
  marks: [scheduling.x-k8s.io/pod-group]
  resources:
  - {group: scheduling.x-k8s.io, plural: podgroups}
  specMarks: []
JAXJob:
  marks: [training.kubeflow.org/job-name]
  resources:
  - {group: kubeflow.org, plural: jaxjobs}
  specMarks: []
Job:
  marks: []
  resources: []
  specMarks: []
JobSet:
  marks: [jobset.sigs.k8s.io/jobset-name]
  resources:
  - {group: jobset.x-k8s.io, plural: jobsets}
  specMarks: []
KubernetesPodGroup:
  marks: []
  resources:
  - {group: scheduling.k8s.io, plural: podgroups}
  specMarks: [schedulingGroup]
LeaderWorkerSet:
  marks: [leaderworkerset.sigs.k8s.io/name]
  resources:
  - {group: apps, plural: controllerrevisions}
  - {group: leaderworkerset.x-k8s.io, plural: leaderworkersets}
  specMarks: []
MPIJob:
  marks: [training.kubeflow.org/job-name]
  resources:
  - {group: kubeflow.org, plural: mpijobs}
  specMarks: []
PaddleJob:
  marks: [training.kubeflow.org/job-name]
  resources:
  - {group: kubeflow.org, plural: paddlejobs}
  specMarks: []
PyTorchJob:
  marks: [training.kubeflow.org/job-name]
  resources:
  - {group: kubeflow.org, plural: pytorchjobs}
  specMarks: []
RayCluster:
  marks: [ray.io/cluster]
  resources:
  - {group: ray.io, plural: rayclusters}
  specMarks: []
TFJob:
  marks: [training.kubeflow.org/job-name]
  resources:
  - {group: kubeflow.org, plural: tfjobs}
  specMarks: []
VolcanoPodGroup:
  marks: [scheduling.k8s.io/group-name, scheduling.volcano.sh/group-name]
  resources:
  - {group: scheduling.volcano.sh, plural: podgroups}
  specMarks: []
XGBoostJob:
  marks: [training.kubeflow.org/job-name]
  resources:
  - {group: kubeflow.org, plural: xgboostjobs}
  specMarks: []
group:
  marks: []
  resources: []
  specMarks: []
