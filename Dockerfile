#   docker build --build-arg WARMLANE_COMMIT=$(git rev-parse HEAD) --tag warmlane:0.1.0 .

# The version is the workspace's rust-version. The image has the C compiler that the build needs.
FROM rust:1.95-slim-trixie AS build
WORKDIR /source
# Whole, because crates link to the files of configs/ that they embed.
COPY . .
# The commit label of llm_d_epp_info.
ARG WARMLANE_COMMIT=unknown
RUN cargo build --locked --release --package warmlane --bin warmlane

RUN set -eu; \
    configs/image/assemble.sh target/release/warmlane /image; \
    install -D --mode 644 LICENSE /image/usr/share/doc/warmlane/LICENSE; \
    install -D --mode 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image /
# Named, so that a pod that sets SSL_CERT_DIR adds to these authorities instead of replacing them.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# A number, since Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
# ext_proc, health and metrics.
EXPOSE 9002 9003 9090
ENTRYPOINT ["/usr/local/bin/warmlane"]
