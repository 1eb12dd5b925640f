apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: queue-scorer
  - type: prefix-cache-scorer
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: queue-scorer
        weight: 2
      - pluginRef: prefix-cache-scorer
        weight: 3
requestHandler:
  parsers:
    - pluginRef: openai-parser
    - pluginRef: sglanghttp-parser
objectives:
  - name: batch
    priority: -1
modelRewrites:
  - name: canary
    rules:
      - matches:
          - model: {value: chat}
        targets:
          - {modelRewrite: chat-v1, weight: 9}
          - {modelRewrite: chat-v2, weight: 1}
