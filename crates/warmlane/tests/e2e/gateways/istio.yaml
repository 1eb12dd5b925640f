# What Istio's control plane gives its gateway for an InferencePool, less what has no bearing on the picker.
static_resources:
  listeners:
    - name: inference
      address: {socket_address: {address: 127.0.0.1, port_value: 8081}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: inference
                upgrade_configs: [{upgrade_type: websocket}]
                route_config:
                  virtual_hosts:
                    - name: inference
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route:
                            cluster: pool
                            timeout: 0s
                            retry_policy:
                              retry_on: connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes
                              num_retries: 2
                          typed_per_filter_config:
                            envoy.filters.http.ext_proc:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                              overrides:
                                # With no authority, Envoy sends the cluster's name as one.
                                grpc_service: {envoy_grpc: {cluster_name: &picker "outbound|9002||epp.llm.svc.cluster.local"}}
                                failure_mode_allow: false
                                processing_mode:
                                  request_header_mode: SEND
                                  request_body_mode: FULL_DUPLEX_STREAMED
                                  request_trailer_mode: SEND
                                  response_header_mode: SEND
                                  response_body_mode: FULL_DUPLEX_STREAMED
                                  response_trailer_mode: SEND
                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service: {envoy_grpc: {cluster_name: dummy}, timeout: 10s}
                      failure_mode_allow: true
                      processing_mode: {request_header_mode: SKIP, response_header_mode: SKIP}
                      message_timeout: 1000s
                      metadata_options:
                        receiving_namespaces: {untyped: [envoy.lb]}
                        forwarding_namespaces: {untyped: [envoy.lb]}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: dummy
    - name: *picker
      load_assignment:
        cluster_name: *picker
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9002}}}}]}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
          # The authority becomes the TLS server name too.
          upstream_http_protocol_options: {auto_sni: true}
      transport_socket: TRANSPORT_SOCKET
    - name: pool
      load_assignment: {cluster_name: pool, endpoints: [{lb_endpoints: PODS}]}
      load_balancing_policy:
        policies:
          - typed_extension_config:
              name: envoy.load_balancing_policies.override_host
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.load_balancing_policies.override_host.v3.OverrideHost
                override_host_sources: [{metadata: {key: envoy.lb, path: [{key: x-gateway-destination-endpoint}]}}]
                selected_host_key: {key: envoy.lb, path: [{key: x-gateway-destination-endpoint-served}]}
                fallback_policy:
                  policies:
                    - typed_extension_config:
                        name: envoy.load_balancing_policies.round_robin
                        typed_config:
                          "@type": type.googleapis.com/envoy.extensions.load_balancing_policies.round_robin.v3.RoundRobin
