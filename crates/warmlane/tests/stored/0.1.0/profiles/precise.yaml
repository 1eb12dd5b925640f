# The default profile, going by the engines' KV events. docs/kv-events.md shows how to turn those on.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  # This fills in wherever events or tokens are missing.
  - type: approx-prefix-cache-producer
    parameters:
      learnFromUsage: true
  - type: precise-prefix-cache-producer
    parameters:
      kvEventsConfig:
        podDiscoveryConfig:
          socketPort: 5557
          # With the engines' replay_endpoint, missed events are fetched again.
          # replaySocketPort: 5657
  - type: time-cost-scorer
    parameters:
      prefixMatchInfoProducerName: precise-prefix-cache-producer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: time-cost-scorer
