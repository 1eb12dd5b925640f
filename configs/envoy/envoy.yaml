# Envoy in front of Warmlane. Clients call Envoy, Envoy asks Warmlane which model server should
# answer, and then forwards the request there.
#
#   warmlane --endpoints 10.0.0.1:8000,10.0.0.2:8000 --bind 127.0.0.1 --secure-serving=false
#   envoy -c configs/envoy/envoy.yaml
#
# `cargo xtask run --envoy` does both. It and the tests set the two ports by replacing their text,
# so keep each on a line of its own. It needs Envoy 1.37 or later.

static_resources:
  listeners:
    - name: inference
      address:
        socket_address:
          # Use 0.0.0.0 to serve other machines.
          address: 127.0.0.1
          port_value: 8081
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: inference
                # Envoy makes the request id that Warmlane and the pod log. This gives it to the client too.
                always_set_request_id_in_response: true
                # An answer that is not streamed is silent until it is whole. The default allows five minutes.
                stream_idle_timeout: 3600s
                upgrade_configs: [{upgrade_type: websocket}]
                route_config:
                  virtual_hosts:
                    - name: inference
                      domains: ["*"]
                      routes:
                        - match:
                            prefix: /
                          route:
                            cluster: model_servers
                            # No limit. The default would cut every answer off after 15 seconds.
                            timeout: 0s
                            # No connection means that the server has not begun on the request. For one
                            # that is safe to repeat, Warmlane adds resets, 429 and 5xx in its headers.
                            retry_policy:
                              retry_on: connect-failure
                              num_retries: 2
                              retry_back_off: {base_interval: 0.001s}
                          # Envoy keeps a body up to this size for those retries, until its answer begins.
                          request_body_buffer_limit: 4194304
                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc:
                          cluster_name: warmlane
                        initial_metadata:
                          # Clients call this Envoy directly, so Warmlane removes their claims to a
                          # priority, a tenant or a model rewrite. --trust-front-hop overrides it.
                          - {key: x-warmlane-untrusted-clients, value: "true"}
                          # Asks for two fallbacks, under the keys that the clusters below read.
                          - {key: x-warmlane-fallback-keys, value: "true"}
                        # A request that meets a replica that has only just died goes to the next.
                        # Envoy ignores this if it is put under envoy_grpc.
                        retry_policy:
                          retry_on: connect-failure
                          num_retries: 3
                          retry_back_off: {base_interval: 0.01s}
                      # Keep this off. A request that skipped Warmlane would go wherever the client's
                      # own x-gateway-destination-endpoint header says.
                      failure_mode_allow: false
                      # Warmlane reads the prompt to pick a server, and the answer to learn what that
                      # server has cached. Trailers can end a body, so this mode needs them too.
                      processing_mode:
                        request_header_mode: SEND
                        request_body_mode: FULL_DUPLEX_STREAMED
                        request_trailer_mode: SEND
                        response_header_mode: SEND
                        response_body_mode: FULL_DUPLEX_STREAMED
                        response_trailer_mode: SEND
                      # For body modes in which Envoy waits for each reply. The default is 200 ms.
                      message_timeout: 60s
                      # Lets Warmlane set the x-envoy-* headers that say when to retry.
                      mutation_rules: {allow_envoy: true}
                      # Tells Warmlane which server answered.
                      response_attributes: [upstream.address]
                      metadata_options:
                        # Warmlane names its pick here as well as in the header, and its fallbacks.
                        receiving_namespaces:
                          untyped: [envoy.lb, warmlane.fallbacks]
                        # Which servers may be picked, if another filter says.
                        forwarding_namespaces:
                          untyped: [envoy.lb.subset_hint]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: warmlane
      type: STATIC
      connect_timeout: 5s
      # With several replicas, a dead one is passed over. Retries alone would not do, since Envoy
      # keeps only 64 KiB of a request for them. If all look dead, all are tried.
      health_checks:
        - tcp_health_check: {}
          interval: 0.25s
          no_traffic_interval: 0.25s
          timeout: 1s
          unhealthy_threshold: 1
          healthy_threshold: 1
      common_lb_config: {healthy_panic_threshold: {value: 1}}
      load_assignment:
        cluster_name: warmlane
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address:
                      # Plaintext, so Warmlane needs --secure-serving=false.
                      address: 127.0.0.1
                      port_value: 9002
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # Pings end the streams of a Warmlane that died without closing them.
              connection_keepalive:
                interval: 30s
                timeout: 10s
      # Each request holds a stream until its answer ends. The defaults allow 1,024 at once, and 3 retries.
      circuit_breakers: &limits
        thresholds:
          - max_connections: 50000
            max_pending_requests: 50000
            max_requests: 50000
            max_retries: 50000

    # Each attempt of a request takes the next of these: Warmlane's pick, and then its two fallbacks.
    - name: model_servers
      lb_policy: CLUSTER_PROVIDED
      cluster_type:
        name: envoy.clusters.composite
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.clusters.composite.v3.ClusterConfig
          clusters: [{name: first}, {name: second}, {name: third}]
      circuit_breakers: *limits

    - name: first
      type: ORIGINAL_DST
      lb_policy: CLUSTER_PROVIDED
      original_dst_lb_config:
        use_http_header: true
        http_header_name: x-gateway-destination-endpoint
      connect_timeout: 5s
      typed_extension_protocol_options: &model_server_http
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http_protocol_options: {}
          common_http_protocol_options:
            # vLLM closes an idle connection after five seconds. Closing first avoids racing it.
            idle_timeout: 4s
      circuit_breakers: *limits

    - name: second
      type: ORIGINAL_DST
      lb_policy: CLUSTER_PROVIDED
      original_dst_lb_config:
        metadata_key: {key: warmlane.fallbacks, path: [{key: second}]}
      connect_timeout: 5s
      typed_extension_protocol_options: *model_server_http
      circuit_breakers: *limits

    - name: third
      type: ORIGINAL_DST
      lb_policy: CLUSTER_PROVIDED
      original_dst_lb_config:
        metadata_key: {key: warmlane.fallbacks, path: [{key: third}]}
      connect_timeout: 5s
      typed_extension_protocol_options: *model_server_http
      circuit_breakers: *limits

# Bounds the connections that clients can hold open.
overload_manager:
  resource_monitors:
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 50000
