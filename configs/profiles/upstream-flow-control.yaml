# A baseline that chooses late: llm-d-router's default profile, with its flow control on.
# The queue has no limits, since a profile that refuses requests cannot be compared.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
featureGates: [flowControl]
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
  - type: queue-scorer
  - type: kv-cache-utilization-scorer
  - type: prefix-cache-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: queue-scorer
        weight: 2
      - pluginRef: kv-cache-utilization-scorer
        weight: 2
      - pluginRef: prefix-cache-scorer
        weight: 3
flowControl:
  defaultRequestTTL: 0s
  defaultPriorityBand: {maxRequests: 1M, maxBytes: 1T}
