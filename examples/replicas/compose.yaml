# Three replicas, nginx and PostgreSQL on one host. docs/replicas.md says how to run it.
# It needs tls/cert.pem and tls/key.pem, and MCPBAY_KEY and POSTGRES_PASSWORD in .env.
name: mcpbay

x-replica: &replica
  image: mcpbay
  restart: unless-stopped
  # Longer than http.drain and the last shipment of the audit log together.
  stop_grace_period: 60s
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    MCPBAY_CONFIG: /etc/mcpbay/gateway.toml
    MCPBAY_KEY: ${MCPBAY_KEY:?}
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}

services:
  one:
    <<: *replica
    build:
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    volumes: ["./config:/etc/mcpbay", "one:/var/lib/mcpbay"]
    networks: { default: { ipv4_address: 10.77.17.11 } }
  two:
    <<: *replica
    pull_policy: never
    volumes: ["./config:/etc/mcpbay", "two:/var/lib/mcpbay"]
    networks: { default: { ipv4_address: 10.77.17.12 } }
  three:
    <<: *replica
    pull_policy: never
    volumes: ["./config:/etc/mcpbay", "three:/var/lib/mcpbay"]
    networks: { default: { ipv4_address: 10.77.17.13 } }

  nginx:
    image: nginx:stable
    restart: unless-stopped
    ports: ["443:443"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro", "./tls:/etc/nginx/tls:ro"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mcpbay
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=mcpbay"]
      interval: 2s
    volumes: ["postgres:/var/lib/postgresql"]

networks:
  default:
    ipam:
      config: [{ subnet: 10.77.17.0/24, ip_range: 10.77.17.128/25 }]

volumes:
  one:
  two:
  three:
  postgres:
