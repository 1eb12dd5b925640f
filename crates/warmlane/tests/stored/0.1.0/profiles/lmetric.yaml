# A baseline: LMetric. It indexes prompts only.
#
# Minimise (uncached tokens queued + this request's) × (requests in flight + 1).
# Source: arXiv 2603.15202, and docs/dsl/policies.md of blitz-serving/blitz-router.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
  - type: inflight-load-producer
  - type: lmetric-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: lmetric-scorer
