# A baseline: the rule that llm-d-router recommends. It indexes prompts only.
#
# Keep the endpoints that have 80% of the prompt cached, unless their first token would come over
# 18 s after another's. Then take the fewest uncached tokens queued, this request's included.
# Source: llm-d's blog, "sticky until saturated", August 2026.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
  - type: inflight-load-producer
  - type: prefix-cache-affinity-filter
  - type: token-load-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: prefix-cache-affinity-filter
      - pluginRef: token-load-scorer
