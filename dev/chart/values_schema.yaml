# The schema of the chart's own values. `make chart-schema` adds that of the settings, from their types.
$schema: http://json-schema.org/draft-07/schema#
$comment: Written by `make chart-schema` from dev/chart/values_schema.yaml and extender/model/settings.py.
type: object
additionalProperties: false
required: [image, replicas, kubeScheduler, webhook, status, serviceMonitor]
properties:
  global: {type: object}
  image: {$ref: "#/definitions/image"}
  imagePullSecrets:
    type: array
    items: {type: object, additionalProperties: false, required: [name], properties: {name: {type: string}}}
  settings: {$ref: "#/definitions/Settings"}
  env:
    type: [object, "null"]
    additionalProperties: {type: [string, "null"]}
    properties:
      GPU_LIMITS: {type: [string, "null"], pattern: "^([^=]+=([1-9]|[1-5][0-9]|6[0-4]))?$"}
  shadow: {type: boolean}
  replicas: {type: integer, minimum: 0}
  resources: {type: object}
  kubeScheduler:
    type: object
    additionalProperties: false
    required: [image]
    properties:
      image: {$ref: "#/definitions/image"}
      extraArgs: {type: array, items: {type: string, pattern: ^-}}
      resources: {type: object}
  webhook:
    type: object
    additionalProperties: false
    required: [enabled, port, certificate]
    properties:
      enabled: {type: boolean}
      port: {$ref: "#/definitions/port"}
      namespaceSelector: {$ref: "#/definitions/LabelSelector"}
      objectSelector: {$ref: "#/definitions/LabelSelector"}
      certificate:
        type: object
        additionalProperties: false
        required: [certManager]
        properties:
          existingSecret: {type: string}
          caBundle: {type: string, pattern: "^$|-----BEGIN CERTIFICATE-----"}
          certManager:
            type: object
            additionalProperties: false
            required: [enabled]
            properties:
              enabled: {type: boolean}
              issuerRef:
                type: object
                additionalProperties: false
                properties: {name: {type: string}, kind: {type: string}, group: {type: string}}
  admissionPolicy:
    type: object
    additionalProperties: false
    properties:
      enabled: {type: [boolean, "null"]}
      writers: {type: array, items: {type: string, minLength: 1}}
      otherSchedulerNames: {type: array, items: {$ref: "#/definitions/name"}}
  apiService:
    type: object
    additionalProperties: false
    properties:
      enabled: {type: boolean}
      port: {$ref: "#/definitions/port"}
  networkPolicy:
    type: object
    additionalProperties: false
    properties:
      enabled: {type: boolean}
      apiServerFrom: {$ref: "#/definitions/objects"}
      statusFrom: {$ref: "#/definitions/objects"}
      extraIngress: {$ref: "#/definitions/objects"}
      egress: {$ref: "#/definitions/objects"}
  status:
    type: object
    additionalProperties: false
    required: [port]
    properties:
      api: {type: boolean}
      port: {$ref: "#/definitions/port"}
  serviceMonitor:
    type: object
    additionalProperties: false
    required: [enabled, interval]
    properties:
      enabled: {type: boolean}
      interval: {type: string, pattern: "^([0-9]+(ms|s|m|h))+$"}
      labels: {$ref: "#/definitions/strings"}
  alerts: {$ref: "#/definitions/labelled"}
  grafanaDashboard: {$ref: "#/definitions/labelled"}
  nodeSelector: {$ref: "#/definitions/strings"}
  tolerations: {$ref: "#/definitions/objects"}
  affinity: {type: object}
  priorityClassName: {type: string}
  podLabels: {$ref: "#/definitions/strings"}
  podAnnotations: {$ref: "#/definitions/strings"}
  topologySpreadConstraints: {$ref: "#/definitions/objects"}
  podSecurityContext: {type: object}
  securityContext: {type: object}
  extraContainers: {$ref: "#/definitions/objects"}
  extraVolumes: {$ref: "#/definitions/objects"}
  extraVolumeMounts: {$ref: "#/definitions/objects"}

definitions:
  name: &name
    type: string
    maxLength: 200
    pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
  strings: {type: object, additionalProperties: {type: string}}
  objects: {type: array, items: {type: object}}
  port:
    description: 8888 is the extender's loopback listener.
    type: integer
    minimum: 1024
    maximum: 65535
    not: {const: 8888}
  image:
    type: object
    additionalProperties: false
    required: [repository, pullPolicy]
    properties:
      repository: {type: string, minLength: 1}
      tag: {type: string}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
  labelled:
    type: object
    additionalProperties: false
    properties: {enabled: {type: boolean}, labels: {$ref: "#/definitions/strings"}}

# By type and field of the settings: what code checks and no type says, and what names an object of the chart's.
tighten:
  Settings:
    schedulerName: {<<: *name, not: {const: default-scheduler}}
    extraSchedulerNames: {items: *name}
    hamiSchedulerNames: {items: *name}
    cardPolicy:
      pattern: "^(binpack|spread|topology-aware|mutex|numa)( *, *(binpack|spread|topology-aware|mutex|numa))*$"
    topologyLevels: {uniqueItems: true}
  Webhook:
    runtimeClassName: *name
  ResourceNames:
    count: &resource {pattern: "^[A-Za-z0-9][A-Za-z0-9._-]*/[A-Za-z0-9._-]+$"}
    memory: *resource
    memoryPercentage: *resource
    cores: *resource
    priority: *resource
  Requirement:
    operator: {enum: [In, NotIn, Exists, DoesNotExist]}
