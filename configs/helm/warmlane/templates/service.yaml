{{- $name := include "warmlane.name" . -}}
apiVersion: v1
kind: Service
metadata: {{- include "warmlane.metadata" (list . $name) | nindent 2 }}
spec:
  selector: {{- include "warmlane.selectorLabels" . | nindent 4 }}
  ports:
    - {name: grpc-ext-proc, port: 9002, appProtocol: http2}
    - {name: http-metrics, port: 9090}
{{- if .Values.envoy.enabled }}
---
# A Service of its own, so that a load balancer exposes neither ext_proc nor the metrics.
apiVersion: v1
kind: Service
metadata:
  {{- include "warmlane.metadata" (list . (printf "%s-envoy" $name)) | nindent 2 }}
  {{- with .Values.envoy.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.envoy.service.type }}
  selector: {{- include "warmlane.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.envoy.service.port }}, targetPort: 8081}
{{- end }}
