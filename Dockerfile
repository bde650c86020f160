# docker build --tag hotseat .
# This file has not been built or run by the project's tests. See docs/containers.md.

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin hotseat

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 7480 --no-create-home hotseat \
    && install --directory --owner hotseat --mode 700 /var/lib/hotseat
COPY --from=build /source/target/release/hotseat /usr/local/bin/hotseat
USER 7480
# Commands that are run in the container find the node through the same data directory.
ENV HOTSEAT_DATA_DIR=/var/lib/hotseat HOTSEAT_LISTEN=0.0.0.0:7480
VOLUME /var/lib/hotseat
EXPOSE 7480
ENTRYPOINT ["hotseat"]
CMD ["run"]
