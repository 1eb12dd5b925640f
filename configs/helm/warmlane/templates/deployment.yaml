{{- $name := include "warmlane.name" . -}}
{{- $podAnnotations := merge (dict) (.Values.podAnnotations | default dict) (dict "kubectl.kubernetes.io/default-container" "warmlane") -}}
{{- if .Values.envoy.enabled -}}
{{- /* Envoy reads its file once. The profile needs no checksum, since Warmlane reloads it. */ -}}
{{- $_ := set $podAnnotations "checksum/envoy" (include "warmlane.envoyConfig" . | sha256sum) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "warmlane.metadata" (list . $name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if .Values.leaderElection }}
      # No new pod is ready until the old leader goes, so the rollout must not wait for one.
      # Recreate would do, but starts nothing until the last old stream has ended.
      maxSurge: 100%
      maxUnavailable: 100%
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
  selector:
    matchLabels: {{- include "warmlane.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmlane.labels" . | fromYaml | merge (dict) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- toYaml $podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "warmlane.serviceAccountName" . | quote }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- if .Values.envoy.enabled }}
      initContainers:
        # A native sidecar is stopped only after Warmlane has exited, so it outlives open streams.
        - name: envoy
          restartPolicy: Always
          image: {{ printf "%s:%s" .Values.envoy.image.repository .Values.envoy.image.tag | quote }}
          imagePullPolicy: {{ .Values.envoy.image.pullPolicy }}
          args:
            - --config-path
            - /config/envoy.yaml
            - --concurrency
            - {{ .Values.envoy.concurrency | quote }}
            - --disable-hot-restart
          ports:
            - {name: http, containerPort: 8081}
          readinessProbe:
            tcpSocket: {port: 8081}
            periodSeconds: 2
          resources: {{- toYaml .Values.envoy.resources | nindent 12 }}
          securityContext: {{- include "warmlane.containerSecurityContext" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      {{- end }}
      containers:
        - name: warmlane
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "warmlane.args" . | nindent 12 }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- if .Values.tracing.enabled }}
            - {name: OTEL_TRACES_EXPORTER, value: otlp}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .Values.tracing.endpoint }}}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote .Values.tracing.sampleRatio }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc-ext-proc, containerPort: 9002}
            - {name: grpc-health, containerPort: 9003}
            - {name: http-metrics, containerPort: 9090}
          livenessProbe:
            grpc: {port: 9003, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
          # Frequent, because a standby that takes over gets no traffic until it is probed.
          readinessProbe:
            grpc: {port: 9003, service: readiness}
            periodSeconds: 1
            timeoutSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "warmlane.containerSecurityContext" . | nindent 12 }}
          # Whole folders, since a file mounted by subPath is never updated.
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if (.Values.apiKeys).secretName }}
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- end }}
            {{- if .Values.sharedState.url }}
            - {name: state, mountPath: /state, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ quote $name }}}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with (.Values.apiKeys).secretName }}
        - name: keys
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.sharedState.secretName }}
        - name: state
          secret: {secretName: {{ quote . }}}
        {{- end }}
      {{- if .Values.affinity }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- else if gt (int .Values.replicas) 1 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "warmlane.selectorLabels" . | nindent 20 }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
