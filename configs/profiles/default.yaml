# The profile that Warmlane uses when it is given none.
#
# A request follows its cached prefix, answers included, until that endpoint is clearly busier than
# the others: the load scorers together outweigh the prefix, so a hot prefix spreads.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: approx-prefix-cache-producer
    parameters:
      indexResponses: true
  - type: prefix-cache-scorer
  # These two use Warmlane's own counts, so each pick sees all picks before it.
  - type: active-request-scorer
    parameters:
      idleThreshold: 8
  - type: token-load-scorer
    parameters:
      queueThresholdTokens: 131072
  # These two use what the engines report.
  - type: queue-scorer
  - type: kv-cache-utilization-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: prefix-cache-scorer
        weight: 3
      - pluginRef: active-request-scorer
        weight: 4
      - pluginRef: token-load-scorer
        weight: 2
      - pluginRef: queue-scorer
        weight: 2
      - pluginRef: kv-cache-utilization-scorer
        weight: 1
