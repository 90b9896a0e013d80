# From the repository's root: docker build --file deploy/Dockerfile --tag cairn:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --profile optimized \
    && install -D target/optimized/cairn /image/usr/bin/cairn
RUN cp --parents --dereference $(ldd /image/usr/bin/cairn | grep -o '/[^ ]*') \
        /etc/ssl/certs/ca-certificates.crt \
        /usr/share/doc/ca-certificates/copyright \
        /usr/share/doc/libc6/copyright \
        /usr/share/doc/libgcc-s1/copyright \
        /image \
    && install -D -m 644 -t /image/usr/share/doc/cairn LICENSE-APACHE LICENSE-MIT

FROM scratch
COPY --from=build /image /
ENTRYPOINT ["/usr/bin/cairn"]
CMD ["run"]
