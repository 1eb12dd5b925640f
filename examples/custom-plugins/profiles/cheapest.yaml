# Sends each request to the cheapest GPU that has room for it, until that one is busy.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: context-length-filter
  - type: label-scorer
    parameters:
      label: gpu
      scores: {h100: 0.25, l4: 1}
  # A response hook runs once it is declared. No scheduling profile needs to list it.
  - type: refusal-counter
    parameters:
      phrases: ["I cannot help", "I can't help"]
  # Built-in plugins mix with your own.
  - type: active-request-scorer
    parameters:
      idleThreshold: 8
  - type: file-discovery
    parameters:
      path: endpoints.yaml
dataLayer:
  discovery:
    pluginRef: file-discovery
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: context-length-filter
      - pluginRef: label-scorer
        weight: 1
      - pluginRef: active-request-scorer
        weight: 2
