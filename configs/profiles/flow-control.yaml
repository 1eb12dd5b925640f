# The default routing with flow control: what the pool cannot serve within a minute is refused, lowest priority first.
# docs/flow-control.md says how to choose maxConcurrency for your engines.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
featureGates: [flowControl]
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
      learnFromUsage: true
  - type: time-cost-scorer
  - type: concurrency-detector
    parameters:
      maxConcurrency: 68
  - type: round-robin-fairness-policy
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: time-cost-scorer
flowControl:
  saturationDetector:
    pluginRef: concurrency-detector
  defaultPriorityBand:
    fairnessPolicyRef: round-robin-fairness-policy
# A request names one in the header x-llm-d-inference-objective.
objectives:
  - name: interactive
    priority: 10
  - name: batch
    priority: -10
