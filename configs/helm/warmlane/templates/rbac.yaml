{{- if .Values.rbac.create -}}
{{- $name := include "warmlane.name" . -}}
{{- $pool := include "warmlane.poolName" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "warmlane.metadata" (list . $name) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if ne .Values.pool.mode "selector" }}
  - apiGroups: [inference.networking.k8s.io]
    resources: [inferencepools]
    resourceNames: {{ prepend (.Values.pool.others | default list) $pool | toJson }}
    verbs: [list, watch]
  - apiGroups: [llm-d.ai, inference.networking.x-k8s.io]
    resources: [inferenceobjectives, inferencemodelrewrites]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.leaderElection }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ printf "epp-%s-%s.llm-d.ai" .Release.Namespace $pool | quote }}]
    verbs: [get, update]
  # Kubernetes cannot limit a creation by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "warmlane.metadata" (list . $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    namespace: {{ quote .Release.Namespace }}
    name: {{ include "warmlane.serviceAccountName" . | quote }}
{{- end }}
