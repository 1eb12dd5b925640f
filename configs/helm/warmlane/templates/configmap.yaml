{{- $profile := .Values.profile | default (.Files.Get "files/profile.yaml") -}}
{{- $files := dict "profile.yaml" (ternary $profile (toYaml $profile) (kindIs "string" $profile)) -}}
{{- if .Values.envoy.enabled -}}
{{- $_ := set $files "envoy.yaml" (include "warmlane.envoyConfig" .) -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmlane.metadata" (list . (include "warmlane.name" .)) | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
