# Warmlane's default profile, behind the filter. In the demo no chat goes to pod-1.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: drain
    parameters:
      pods: [pod-1]
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
      learnFromUsage: true
  - type: time-cost-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: drain
      - pluginRef: time-cost-scorer
