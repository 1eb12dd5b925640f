# A baseline: `cache_aware` of SMG, formerly the SGLang router. It indexes prompts only.
#
# Take the longest match if it is over 30% of the prompt and the load is balanced. Otherwise take
# the fewest requests in flight.
# Source: lightseekorg/smg, policies/cache_aware.rs, with the defaults of its command line.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: false
  - type: cache-aware-scorer
    parameters:
      cacheThreshold: 0.3
      balanceAbsThreshold: 64
      balanceRelThreshold: 1.5
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: cache-aware-scorer
