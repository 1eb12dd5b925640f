apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: precise-prefix-cache-producer
    parameters:
      kvEventsConfig: {podDiscoveryConfig: {replaySocketPort: 5657}}    # if the engines have a replay_endpoint
  - type: time-cost-scorer
    parameters:
      prefixMatchInfoProducerName: precise-prefix-cache-producer
