{{- if eq .Values.pool.mode "create" -}}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {{- include "warmlane.metadata" (list . (include "warmlane.poolName" .)) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- toYaml .Values.pool.matchLabels | nindent 6 }}
  targetPorts:
    {{- range .Values.pool.targetPorts }}
    - number: {{ . }}
    {{- end }}
  endpointPickerRef:
    kind: Service
    name: {{ include "warmlane.name" . | quote }}
    port: {number: 9002}
    failureMode: {{ .Values.pool.failureMode }}
{{- end }}
