# A baseline: the cost function of NVIDIA Dynamo's KV router. It indexes prompts only.
#
# Minimise the tokens to prefill plus the tokens held by running requests, this request's included
# in both. A prefix that running requests share is held once.
# Source: ai-dynamo/dynamo, docs/components/router/router-concepts.md, with its defaults.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
  - type: inflight-load-producer
  - type: dynamo-cost-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: dynamo-cost-scorer
