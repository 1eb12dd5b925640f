# Logs a line of usage and outcome for each request. A PostResponse plugin runs once it is declared;
# no scheduling profile needs to list it.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: usage-logger
    parameters:
      onlyIncomplete: false
      sampleRate: 1.0
  - type: prefix-cache-scorer
  - type: queue-scorer
  - type: kv-cache-utilization-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: prefix-cache-scorer
        weight: 3
      - pluginRef: queue-scorer
        weight: 2
      - pluginRef: kv-cache-utilization-scorer
        weight: 2
