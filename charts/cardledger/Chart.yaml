apiVersion: v2
name: cardledger
description: A kube-scheduler extender that shares GPUs card by card, beside HAMi's device plugin
type: application
version: 0.3.0
appVersion: "0.3.0"
# The webhook's matchConditions and the preStop sleep need 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, hami]
