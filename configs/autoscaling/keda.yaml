# Scales one model's pods by warmlane_pods_needed. Change the Deployment, Prometheus's address and the labels.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: my-model
spec:
  scaleTargetRef:
    name: my-model
  # Requests for a model without pods are refused, and so would not wake it.
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Each Warmlane replica counts its own requests.
        query: sum(warmlane_pods_needed{namespace="llm", model_name="my-model"})
        # 0.8 gives a quarter more pods.
        threshold: "1"
        # While the metric is missing, the pods stay as they are.
        ignoreNullValues: "false"
