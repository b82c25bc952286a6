# The builder needs Rust and a C compiler. The runtime needs a glibc that is at least as new.
ARG BUILDER=rust:1.95-trixie
ARG RUNTIME=gcr.io/distroless/cc-debian13

FROM ${BUILDER} AS build
WORKDIR /towline
# The dependencies get a layer of their own, which lasts until the manifest changes.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src benches && touch src/lib.rs benches/bench.rs && echo 'fn main() {}' >src/main.rs \
    && cargo build --release --locked && rm -r src
COPY build.rs ./
COPY .sqlx .sqlx
COPY migrations migrations
COPY sql sql
COPY src src
RUN touch build.rs src/lib.rs src/main.rs && cargo build --release --locked && mkdir /key

FROM ${RUNTIME}
COPY --from=build /towline/target/release/towline /usr/local/bin/towline
# A new volume takes its owner from this folder, so that the compose file can make a key in it.
COPY --from=build --chown=65532:65532 /key /key
USER 65532:65532
ENV TOWLINE_HTTP_ADDR=0.0.0.0:9410
EXPOSE 9410
ENTRYPOINT ["/usr/local/bin/towline"]
CMD ["worker"]
