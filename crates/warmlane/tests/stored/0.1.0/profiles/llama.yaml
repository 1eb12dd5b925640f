# The profile of `cargo xtask llama`: follow the prefix, and read load as llama.cpp reports it.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: prefix-cache-scorer
  - type: queue-scorer
  # Takes turns among the servers for chats that none has cached.
  - type: no-hit-lru-scorer
  - type: metrics-data-source
  - type: core-metrics-extractor
    parameters:
      defaultEngine: llama.cpp
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: prefix-cache-scorer
        weight: 3
      - pluginRef: queue-scorer
      - pluginRef: no-hit-lru-scorer
dataLayer:
  sources:
    - pluginRef: metrics-data-source
      extractors:
        - pluginRef: core-metrics-extractor
