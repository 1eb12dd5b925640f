{{- /* Takes the root context, a suffix for the name, the rules, and the service accounts that get them. */ -}}
{{- define "warmlane.clusterGrant" -}}
{{- $name := printf "%s:%s" (include "warmlane.clusterName" .root) .suffix }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels: {{- include "warmlane.labels" .root | nindent 4 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
  labels: {{- include "warmlane.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  {{- range .accounts }}
  - {kind: ServiceAccount, namespace: {{ quote .namespace }}, name: {{ quote .name }}}
  {{- end }}
{{- end -}}

{{- if and .Values.rbac.create .Values.metrics.auth -}}
{{- $own := dict "namespace" .Release.Namespace "name" (include "warmlane.serviceAccountName" .) -}}
{{- $review := list
  (dict "apiGroups" (list "authentication.k8s.io") "resources" (list "tokenreviews") "verbs" (list "create"))
  (dict "apiGroups" (list "authorization.k8s.io") "resources" (list "subjectaccessreviews") "verbs" (list "create"))
-}}
{{- include "warmlane.clusterGrant" (dict "root" . "suffix" "metrics-auth" "rules" $review "accounts" (list $own)) -}}

{{- with .Values.metrics.readers -}}
{{- $read := list (dict "nonResourceURLs" (list "/metrics") "verbs" (list "get")) -}}
{{- include "warmlane.clusterGrant" (dict "root" $ "suffix" "metrics-reader" "rules" $read "accounts" .) -}}
{{- end -}}
{{- end }}
