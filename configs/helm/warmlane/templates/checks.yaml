{{- /* Refuses values that fit the schema but cannot work together. It renders nothing. */ -}}
{{- $values := .Values -}}

{{- if and (gt (int $values.replicas) 1) (not $values.leaderElection) (not $values.sharedState.url) -}}
{{- fail "replicas above 1 need sharedState.url or leaderElection=true: each replica would see only its own share of the load and the prefixes" -}}
{{- end -}}

{{- with $values.sharedState -}}
{{- if and .url (not .secretName) -}}
{{- fail "sharedState.url needs sharedState.secretName, a Secret with the key `secret`" -}}
{{- else if and (not .url) (or .secretName .passwordKey .caKey .certKey) -}}
{{- fail "sharedState has no effect without sharedState.url" -}}
{{- else if regexMatch "^[^/]*//[^/@]*:[^/]*@" .url -}}
{{- fail "sharedState.url would show its password to all who can see the pod: set sharedState.passwordKey" -}}
{{- else if and .caKey (not (hasPrefix "rediss:" .url)) -}}
{{- fail "sharedState.caKey needs a rediss:// URL" -}}
{{- else if ne (empty .certKey) (empty .privateKeyKey) -}}
{{- fail "sharedState.certKey and sharedState.privateKeyKey must be set together" -}}
{{- else if and .certKey (not (hasPrefix "rediss:" .url)) -}}
{{- fail "sharedState.certKey needs a rediss:// URL" -}}
{{- end -}}
{{- end -}}

{{- if eq $values.pool.mode "existing" -}}
{{- if $values.pool.matchLabels -}}
{{- fail "pool.matchLabels has no effect on an existing InferencePool: set pool.mode to create or selector" -}}
{{- end -}}
{{- else if not $values.pool.matchLabels -}}
{{- fail (printf "pool.mode=%s needs pool.matchLabels, the labels of the model servers' pods" $values.pool.mode) -}}
{{- end -}}

{{- if eq $values.pool.mode "selector" -}}
{{- if $values.pool.others -}}
{{- fail "pool.others has no effect with pool.mode=selector, whose labels may select the pods of several models" -}}
{{- end -}}
{{- if $values.pool.name -}}
{{- fail "pool.name has no effect with pool.mode=selector, where the pool is named after the Deployment" -}}
{{- end -}}
{{- if and $values.leaderElection (gt (len (include "warmlane.name" .)) 46) -}}
{{- fail (printf "choose a shorter release name: the Lease is named after the pods, whose names would cut %s short" (include "warmlane.name" .)) -}}
{{- end -}}
{{- end -}}

{{- if and $values.tls.secretName (not $values.tls.enabled) -}}
{{- fail "tls.secretName needs tls.enabled=true" -}}
{{- end -}}

{{- if and $values.envoy.enabled (semverCompare "<1.29.0-0" .Capabilities.KubeVersion.Version) -}}
{{- fail "envoy.enabled needs Kubernetes 1.29, whose sidecars outlive the main container" -}}
{{- end -}}

{{- if and $values.envoy.enabled (le (int $values.terminationGracePeriodSeconds) 35) -}}
{{- fail "envoy.enabled needs terminationGracePeriodSeconds above 35, the time that Envoy's clients get to move on" -}}
{{- end -}}

{{- if and $values.tracing.enabled (not $values.tracing.endpoint) -}}
{{- fail "tracing.enabled needs tracing.endpoint, the URL of an OTLP collector" -}}
{{- end -}}

{{- if and ($values.apiKeys).secretName (eq $values.pool.failureMode "FailOpen") -}}
{{- fail "apiKeys needs pool.failureMode=FailClose, or the gateway would let everyone in while Warmlane is away" -}}
{{- end -}}

{{- if and $values.metrics.readers (not (and $values.metrics.auth $values.rbac.create)) -}}
{{- fail "metrics.readers needs metrics.auth=true and rbac.create=true" -}}
{{- end -}}

{{- if not (or $values.serviceAccount.create $values.serviceAccount.name) -}}
{{- fail "serviceAccount.create=false needs serviceAccount.name" -}}
{{- end -}}

{{- range $label, $_ := include "warmlane.labels" . | fromYaml -}}
{{- if hasKey ($values.podLabels | default dict) $label -}}
{{- fail (printf "podLabels may not set %s, which the chart sets" $label) -}}
{{- end -}}
{{- end -}}

{{- /* The probes, the Services and the roles rely on these flags. */ -}}
{{- $fixed := "the ports and their address are fixed" -}}
{{- $owned := dict
  "pool-name" "set pool.name"
  "pool-namespace" "install the release in the pool's namespace"
  "pool-group" "the chart serves only a v1 InferencePool"
  "endpoint-selector" "set pool.mode=selector and pool.matchLabels"
  "endpoint-target-ports" "set pool.targetPorts"
  "config-file" "set profile" "config-text" "set profile" "profile" "set profile"
  "secure-serving" "set tls.enabled"
  "cert-path" "set tls.secretName"
  "ha-enable-leader-election" "set leaderElection"
  "state-url" "set sharedState.url"
  "metrics-endpoint-auth" "set metrics.auth"
  "bind" $fixed "grpc-port" $fixed "grpc-health-port" $fixed "metrics-port" $fixed
-}}
{{- range $argument := $values.extraArgs -}}
{{- with get $owned (regexFind "^-[^=]+" $argument | trimAll "-") -}}
{{- fail (printf "extraArgs may not have %s: %s" $argument .) -}}
{{- end -}}
{{- end -}}
