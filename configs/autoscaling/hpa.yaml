# Scales one model's pods by warmlane_pods_needed. Change the Deployment and the model.
#
# It needs an adapter that serves the metric. For prometheus-adapter, add this to its `externalRules`:
#
#   - seriesQuery: warmlane_pods_needed
#     resources: {overrides: {namespace: {resource: namespace}}}
#     metricsQuery: sum(<<.Series>>{<<.LabelMatchers>>})
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: my-model
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: my-model}
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric:
          name: warmlane_pods_needed
          # A Kubernetes selector cannot hold a "/". For such a model select by the pool, which is the label `name`.
          selector:
            matchLabels: {model_name: my-model}
        # 800m gives a quarter more pods.
        target: {type: AverageValue, averageValue: "1"}
