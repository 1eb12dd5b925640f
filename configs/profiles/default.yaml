# The profile that Warmlane uses when it is given none.
#
# A request follows its cached prefix, answers included, until that endpoint is clearly busier than
# the others. The longer the prefix, the more load it is worth.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
  - type: prefix-cache-scorer
  # A request weighs its uncached prompt, and up to 512 tokens for its answer. These are Warmlane's
  # own counts, so each pick sees the picks before it.
  - type: inflight-load-producer
    parameters:
      addEstimatedOutputTokens: true
      outputRatio: 100
      maxEstimatedOutputTokens: 512
  - type: token-load-scorer
  # These two use what the engines report.
  - type: queue-scorer
  - type: kv-cache-utilization-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: prefix-cache-scorer
        weight: 3
      # A point for each 1,024 tokens, so a full match is worth six requests and its own length.
      - pluginRef: token-load-scorer
        weight: 4096
      - pluginRef: queue-scorer
        weight: 2
      - pluginRef: kv-cache-utilization-scorer
        weight: 1
