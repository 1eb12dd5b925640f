# As prefill-decode.yaml, and has up to two pods of the role `encode` take a prompt's images.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: disagg-profile-handler
    parameters:
      deciders:
        encode: always-disagg-multimodal-decider
        prefill: prefix-based-pd-decider
  - type: always-disagg-multimodal-decider
  - type: prefix-based-pd-decider
    parameters:
      nonCachedTokens: 256
  - type: encode-filter
  - type: prefill-filter
  - type: decode-filter
  - type: prefix-cache-scorer
  - type: token-load-scorer
  - type: active-request-scorer
  - type: max-score-picker
  - type: max-score-picker
    name: best-two
    parameters:
      maxNumOfEndpoints: 2
schedulingProfiles:
  - name: encode
    plugins:
      - pluginRef: encode-filter
      - pluginRef: active-request-scorer
      - pluginRef: best-two
  - name: prefill
    plugins:
      - pluginRef: prefill-filter
      - pluginRef: prefix-cache-scorer
        weight: 2
      - pluginRef: token-load-scorer
  - name: decode
    plugins:
      - pluginRef: decode-filter
      - pluginRef: prefix-cache-scorer
        weight: 2
      - pluginRef: active-request-scorer
