# Warmlane's default profile, and the hook, which no scheduling profile needs to list.
# In the demo it logs each answer, and /metrics has tenant_tokens_total.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: meter
    parameters:
      header: x-tenant
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
      learnFromUsage: true
  - type: time-cost-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: time-cost-scorer
