{{/* The project's Envoy configuration, made to listen on the pod's address and to match tls.enabled. */}}
{{- define "warmlane.envoyConfig" -}}
{{- $config := .Files.Get "files/envoy.yaml" -}}
{{- $listener := printf "address: %s${1}" (quote .Values.envoy.address) -}}
{{- $config = include "warmlane.replaceOnce" (list $config `address: 127\.0\.0\.1(\s+port_value: 8081)` $listener) -}}
{{- /* Envoy hears nothing of Warmlane's drain, so its clients must move on by themselves before that
ends: a connection takes requests for 20 + 5 s at most. Open answers are not cut. */ -}}
{{- $lifetime := "${0}${1}common_http_protocol_options: {max_connection_duration: 20s}${1}drain_timeout: 5s" -}}
{{- $config = include "warmlane.replaceOnce" (list $config `(\n +)stat_prefix: inference` $lifetime) -}}
{{- if .Values.tls.enabled -}}
{{- $socket := include "warmlane.envoyTransportSocket" . | nindent 6 -}}
{{- $config = include "warmlane.replaceOnce" (list $config `(?m)^    - name: warmlane$` (print "${0}" $socket)) -}}
{{- end -}}
{{/* The comments are about running it outside a pod. */}}
{{- regexReplaceAll `(?m)^ *#.*\n` $config "" | trim -}}
{{- end -}}

{{/* The connection stays inside the pod, so the certificate is not verified. */}}
{{- define "warmlane.envoyTransportSocket" -}}
transport_socket:
  name: envoy.transport_sockets.tls
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
    common_tls_context:
      alpn_protocols: [h2]
      tls_params:
        tls_maximum_protocol_version: TLSv1_3
{{- end -}}

{{/* Takes a text, a pattern and its replacement. It fails if the file has drifted from the pattern. */}}
{{- define "warmlane.replaceOnce" -}}
{{- $text := index . 0 -}}
{{- $pattern := index . 1 -}}
{{- if ne (len (regexFindAll $pattern $text -1)) 1 -}}
{{- fail (printf "files/envoy.yaml, a link to configs/envoy/envoy.yaml, must match %s exactly once" $pattern) -}}
{{- end -}}
{{- regexReplaceAll $pattern $text (index . 2) -}}
{{- end -}}
