# The gateway, with uv and Node for the servers that it starts. From the top of the repository:
#   docker build --file examples/deploy/Dockerfile --tag mcpbay .

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM node:24-bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-pip tini \
    && pip install --no-cache-dir --break-system-packages uv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 7717 --create-home --home-dir /var/lib/mcpbay mcpbay
COPY --from=build /installed/bin/mcpbay /usr/local/bin/

# The home folder holds the config, the state, and what uvx and npx download.
ENV MCPBAY_CONFIG=/var/lib/mcpbay/gateway.toml MCPBAY_STATE_DIR=/var/lib/mcpbay/state
USER mcpbay
WORKDIR /var/lib/mcpbay
RUN install --mode 600 /dev/null gateway.toml
VOLUME /var/lib/mcpbay
EXPOSE 7717

# tini reaps what the servers' launchers leave behind.
ENTRYPOINT ["tini", "--", "mcpbay"]
CMD ["serve", "--http", "0.0.0.0:7717"]
