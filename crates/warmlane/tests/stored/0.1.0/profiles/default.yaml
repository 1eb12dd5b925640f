# The profile that Warmlane uses when it is given none. It needs no tuning; docs/routing.md gives the rule.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
      learnFromUsage: true
  - type: time-cost-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: time-cost-scorer
