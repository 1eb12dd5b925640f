# A baseline: each endpoint in turn, as a plain load balancer does.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: round-robin-picker
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: round-robin-picker
