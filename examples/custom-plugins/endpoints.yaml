# The model servers of both profiles. Put in your own.
endpoints:
  - name: fast
    address: 127.0.0.1
    port: 8000
    labels: {gpu: h100, context-tokens: "131072"}
  - name: cheap
    address: 127.0.0.1
    port: 8001
    labels: {gpu: l4, context-tokens: "8192"}
