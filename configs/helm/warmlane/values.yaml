image:
  # No image is published. Build the Dockerfile, push the image, and name it here.
  repository: warmlane
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The model servers, which must be in the release's namespace.
pool:
  # existing: those of an InferencePool that is already there.
  # create:   those of an InferencePool that the chart makes from the fields below.
  # selector: the pods that have matchLabels. This needs no CRD.
  mode: existing
  # The InferencePool's name. The release's, if empty.
  name: ""
  # Further InferencePools that exist, and name this release as their endpoint picker.
  others: []
  # For create and selector.
  matchLabels: {}
  targetPorts: [8000]
  # For create: what the gateway does while Warmlane is away, FailClose or FailOpen.
  failureMode: FailClose

# The profile, as text (--set-file profile=FILE) or as YAML. The default one, if empty.
# A change is reloaded without a restart.
profile:

apiKeys:
  # A Secret whose keys.yaml lists the clients' keys. A change is reloaded without a restart.
  # The pods' own key goes in extraEnv, as WARMLANE_POD_KEY.
  secretName: ""

# More than one needs sharedState or leaderElection.
replicas: 1
# Only the holder of a Lease is ready. The others stand by.
leaderElection: false

# Has all replicas serve at once, sharing the prefix index and the load through Valkey or Redis.
sharedState:
  # Such as redis://valkey:6379, or rediss://USER@valkey:6379 for TLS. Sharing is off if it is empty.
  url: ""
  # A Secret with the key `secret`: 16 or more random bytes, which all that is stored is encrypted with.
  secretName: ""
  # That Secret's keys for the store's password and for the certificates to trust, if it has them.
  passwordKey: ""
  caKey: ""
  # Its keys for a client certificate and that certificate's private key, if the store asks for one.
  certKey: ""
  privateKeyKey: ""
  # The most that the replicas keep in the store together.
  maxSize: 128Mi

# How long open answers may go on after SIGTERM. A pod exits once it has none, but takes new
# requests for the first 5 s, or 35 s with Envoy.
terminationGracePeriodSeconds: 600

# TLS on the ext_proc port, which gateways expect.
tls:
  enabled: true
  # A Secret with tls.crt and tls.key, reloaded when it changes. If empty, the certificate is self-signed.
  secretName: ""

# An Envoy in each pod, for use without a gateway. It needs Kubernetes 1.29.
envoy:
  enabled: false
  image:
    repository: envoyproxy/envoy
    tag: distroless-v1.40.2
    pullPolicy: IfNotPresent
  # "::" in an IPv6 cluster.
  address: 0.0.0.0
  # Worker threads. Envoy's own default is one for each core of the node.
  concurrency: 2
  service:
    type: ClusterIP
    port: 80
    annotations: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}

metrics:
  # Whether /metrics needs a token. Checking one takes a ClusterRole.
  auth: true
  # Service accounts to let in, each as {namespace, name}.
  readers: []
  # For the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}

tracing:
  enabled: false
  # The URL of a collector that takes OTLP over gRPC.
  endpoint: ""
  # The share of requests to trace, of those whose caller has not decided.
  sampleRatio: 0.1

log:
  # json or console.
  format: json
  # 0 logs warnings, 2 events, 4 each refusal.
  verbosity: 2

# A request costs 1 to 8 ms of CPU, and an open stream 20 KiB. The prefix index may grow to
# the profile's memoryBudgetMiB, 512 by default. There is no CPU limit, since throttling would
# stall every stream at once. The limits on bodies and on open requests follow the memory limit.
resources:
  requests: {cpu: 500m, memory: 768Mi}
  limits: {memory: 2Gi}

serviceAccount:
  create: true
  # The Deployment's name, if empty.
  name: ""
  annotations: {}
rbac:
  create: true

# More flags, each as --name=value.
extraArgs: []
extraEnv: []

podAnnotations: {}
podLabels: {}
# On OpenShift, which assigns ids itself, set the last two to null.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  runAsUser: 65532
  runAsGroup: 65532
priorityClassName: ""
nodeSelector: {}
tolerations: []
# If empty, replicas prefer different nodes.
affinity: {}
