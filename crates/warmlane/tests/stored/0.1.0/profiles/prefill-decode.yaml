# Has a pod of the role `prefill` compute each prompt of which the decode pod lacks 256 tokens or more.
# docs/disaggregation.md explains it.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: disagg-profile-handler
    parameters:
      deciders:
        prefill: prefix-based-pd-decider
  - type: prefix-based-pd-decider
    parameters:
      nonCachedTokens: 256
  - type: prefill-filter
  - type: decode-filter
  - type: prefix-cache-scorer
  - type: token-load-scorer
  - type: active-request-scorer
schedulingProfiles:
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
