{{- if .Values.metrics.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "warmlane.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "warmlane.labels" . | fromYaml | merge (dict) .Values.metrics.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "warmlane.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      interval: {{ quote .Values.metrics.serviceMonitor.interval }}
      {{- if .Values.metrics.auth }}
      # Prometheus's own token, which rotates. A Secret would hold one that never expires.
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
{{- end }}
