# A baseline that chooses late: SkyWalker. It indexes prompts only.
#
# Hold a request until an engine's queue is empty. Of such engines take the longest match, or the fewest
# requests if no match is over half of the prompt. Source: arXiv 2505.24095.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
  - type: selective-push-policy
  - type: cache-aware-scorer
    parameters:
      cacheThreshold: 0.5
      balanceAbsThreshold: 4294967295
  - type: active-request-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: cache-aware-scorer
      # It only orders the engines that lack the longest match.
      - pluginRef: active-request-scorer
        weight: 0.001
