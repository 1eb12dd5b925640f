apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: time-cost-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: time-cost-scorer
