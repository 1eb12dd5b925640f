# What Envoy AI Gateway has Envoy Gateway give its Envoy for an InferencePool, less what has no bearing on the picker.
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
                route_config:
                  virtual_hosts:
                    - {name: inference, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: pool}}]}
                http_filters:
                  - name: envoy.filters.http.ext_proc/endpointpicker/pool_llm_ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service: {envoy_grpc: {cluster_name: picker, authority: "epp.llm.svc:9002"}}
                      message_timeout: 300s
                      processing_mode:
                        request_header_mode: SEND
                        request_body_mode: &mode BODY_MODE
                        request_trailer_mode: SEND
                        response_header_mode: SEND
                        response_body_mode: *mode
                        response_trailer_mode: SEND
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: picker
      load_assignment:
        cluster_name: picker
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9002}}}}]}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      # Always TLS, with no server name, no ALPN and no check of the certificate.
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context: {validation_context: {}}
    - name: pool
      type: ORIGINAL_DST
      lb_policy: CLUSTER_PROVIDED
      original_dst_lb_config: {use_http_header: true, http_header_name: x-gateway-destination-endpoint}
      connect_timeout: 10s
