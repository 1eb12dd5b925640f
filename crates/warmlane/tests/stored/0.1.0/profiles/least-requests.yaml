# A baseline: the endpoint with the fewest requests in flight, whatever it has cached.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: inflight-load-producer
  - type: active-request-scorer
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: active-request-scorer
