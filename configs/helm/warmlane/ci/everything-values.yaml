# Every option that needs no CRD.
image: {repository: team/warmlane, tag: "1.0"}
imagePullSecrets: [{name: pull}]
pool:
  mode: selector
  matchLabels: {app: vllm, shard: "1"}
  targetPorts: [8000, 8001]
profile:
  apiVersion: llm-d.ai/v1alpha1
  kind: EndpointPickerConfig
  plugins:
    - type: time-cost-scorer
  schedulingProfiles:
    - name: default
      plugins:
        - pluginRef: time-cost-scorer
apiKeys: {secretName: keys}
replicas: 2
leaderElection: true
sharedState: {url: "rediss://picker@valkey:6379/2", secretName: state, passwordKey: password, caKey: ca.crt, certKey: tls.crt, privateKeyKey: tls.key}
tls: {secretName: warmlane-tls}
envoy:
  enabled: true
  service:
    annotations: {note: "a: b # c"}
metrics:
  readers: [{namespace: monitoring, name: prometheus}]
tracing: {enabled: true, endpoint: "http://127.0.0.1:4317", sampleRatio: 1}
log: {verbosity: 4}
serviceAccount:
  annotations: {note: "true"}
extraArgs: [--max-body-size=32MiB]
extraEnv: [{name: OTEL_SERVICE_NAME, value: chat-picker}]
podAnnotations: {note: "{{ stays text }}"}
podLabels: {team: "007"}
priorityClassName: high
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
