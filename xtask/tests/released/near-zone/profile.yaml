# Warmlane's default profile, outweighed by the scorer. In the demo every chat goes to pod-2, which is in zone b.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: near-zone
    parameters:
      zone: b
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
      learnFromUsage: true
  - type: time-cost-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: near-zone
        weight: 2
      - pluginRef: time-cost-scorer
