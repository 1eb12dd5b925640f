apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
featureGates: [flowControl]
plugins:
  - type: time-cost-scorer
  - type: concurrency-detector
    parameters: {maxConcurrency: 32}
  - type: round-robin-fairness-policy
  - type: slo-deadline-ordering-policy
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: time-cost-scorer
flowControl:
  saturationDetector: {pluginRef: concurrency-detector}
  maxBytes: 512Mi
  defaultRequestTTL: 30s
  noEndpointRequestTTL: 5m
  priorityBands:
    - {priority: 10, orderingPolicyRef: slo-deadline-ordering-policy}
  defaultPriorityBand: {fairnessPolicyRef: round-robin-fairness-policy}
  defaultNegativePriorityBand: {maxRequests: 100}
