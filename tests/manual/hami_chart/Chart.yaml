apiVersion: v2
name: hami
description: Stands in for HAMi's chart, with the two objects that the manual names. HAMI_CHART gives the real one.
version: 0.0.0
