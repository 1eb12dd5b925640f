{{/* Short enough to take a suffix and still name a Service. */}}
{{- define "warmlane.name" -}}
{{- $name := ternary .Release.Name (printf "%s-warmlane" .Release.Name) (contains "warmlane" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 57 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside any namespace. No namespace has a colon, so no two releases share it. */}}
{{- define "warmlane.clusterName" -}}
{{- printf "%s:%s" .Release.Namespace (include "warmlane.name" .) -}}
{{- end -}}

{{/* With a selector, Warmlane names the pool after its Deployment, which it reads from POD_NAME. */}}
{{- define "warmlane.poolName" -}}
{{- if eq .Values.pool.mode "selector" -}}
{{- include "warmlane.name" . -}}
{{- else -}}
{{- .Values.pool.name | default .Release.Name -}}
{{- end -}}
{{- end -}}

{{- define "warmlane.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "warmlane.name" .) -}}
{{- end -}}

{{- define "warmlane.selectorLabels" -}}
app.kubernetes.io/name: warmlane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "warmlane.labels" -}}
{{ include "warmlane.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{/* Takes the root context and the object's name. */}}
{{- define "warmlane.metadata" -}}
{{- $root := first . -}}
name: {{ last . | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "warmlane.labels" $root | nindent 2 }}
{{- end -}}

{{- define "warmlane.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end -}}

{{/* The flags that follow from the values, as a YAML list. */}}
{{- define "warmlane.args" -}}
- {{ printf "--pool-namespace=%s" .Release.Namespace | quote }}
{{- if eq .Values.pool.mode "selector" }}
{{- $terms := list }}
{{- range $key, $value := .Values.pool.matchLabels }}
{{- $terms = append $terms (printf "%s=%s" $key $value) }}
{{- end }}
- {{ printf "--endpoint-selector=%s" (join "," $terms) | quote }}
- {{ printf "--endpoint-target-ports=%s" (join "," .Values.pool.targetPorts) | quote }}
{{- else }}
- {{ printf "--pool-name=%s" (prepend (.Values.pool.others | default list) (include "warmlane.poolName" .) | join ",") | quote }}
{{- end }}
- --config-file=/config/profile.yaml
- --secure-serving={{ .Values.tls.enabled }}
{{- if .Values.tls.secretName }}
- --cert-path=/tls
- --enable-cert-reload
{{- end }}
{{- if (.Values.apiKeys).secretName }}
- --api-keys=/keys/keys.yaml
{{- end }}
{{- if .Values.leaderElection }}
- --ha-enable-leader-election
{{- end }}
{{- if .Values.sharedState.url }}
- {{ printf "--state-url=%s" .Values.sharedState.url | quote }}
- --state-max-size={{ .Values.sharedState.maxSize }}
- --state-secret-file=/state/secret
{{- with .Values.sharedState.passwordKey }}
- --state-password-file=/state/{{ . }}
{{- end }}
{{- with .Values.sharedState.caKey }}
- --state-ca-file=/state/{{ . }}
{{- end }}
{{- with .Values.sharedState.certKey }}
- --state-cert-file=/state/{{ . }}
{{- end }}
{{- with .Values.sharedState.privateKeyKey }}
- --state-key-file=/state/{{ . }}
{{- end }}
{{- end }}
{{- if .Values.envoy.enabled }}
{{- /* The longest life of a connection to Envoy, and 10 s for the Service to drop the pod. */}}
- --drain-timeout=35s
{{- end }}
- --metrics-endpoint-auth={{ .Values.metrics.auth }}
- --tracing={{ .Values.tracing.enabled }}
- --zap-encoder={{ .Values.log.format }}
- --v={{ .Values.log.verbosity }}
{{- end -}}
