# Every server that Handoff supports, on loopback and without lasting data:
#
#   docker compose up -d --wait
#
# To run the tests against them:
#
#   export HANDOFF_TEST_POSTGRES='postgres://postgres:handoff@127.0.0.1:5432/postgres?sslmode=disable'
#   export HANDOFF_TEST_MYSQL=mysql://root:handoff@127.0.0.1:3306/mysql
#   export HANDOFF_TEST_NATS=nats://127.0.0.1:4222
#   export HANDOFF_TEST_KAFKA=kafka://127.0.0.1:9092
#   export HANDOFF_TEST_RABBITMQ=amqp://handoff:hunter2rabbit@127.0.0.1:5672
#   export HANDOFF_TEST_REDIS=redis://127.0.0.1:6379
#   go test ./...
name: handoff

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_connections=500, -c, max_prepared_transactions=100]
    environment:
      POSTGRES_PASSWORD: handoff
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      <<: &often {interval: 2s, timeout: 20s, retries: 60}
      test: [CMD, pg_isready, -h, 127.0.0.1]

  mysql:
    image: mysql:8.4
    command: [--max-connections=500]
    environment:
      MYSQL_ROOT_PASSWORD: handoff
    ports: ["127.0.0.1:3306:3306"]
    healthcheck:
      <<: *often
      test: [CMD, mysqladmin, ping, -h, 127.0.0.1]

  nats:
    image: nats:2.11-alpine
    command: [-c, /etc/nats/handoff.conf]
    configs:
      - {source: nats, target: /etc/nats/handoff.conf}
    ports: ["127.0.0.1:4222:4222"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8222/healthz"]

  kafka:
    image: apache/kafka:4.0.0
    # Without any setting the image is one node that advertises localhost:9092.
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      <<: *often
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]

  rabbitmq:
    image: rabbitmq:4
    configs:
      - {source: rabbitmq, target: /etc/rabbitmq/conf.d/20-handoff.conf}
    ports: ["127.0.0.1:5672:5672"]
    healthcheck:
      <<: *often
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, ping]

configs:
  nats:
    content: |
      http_port: 8222
      max_payload: 2MB
      jetstream {}
  rabbitmq:
    # The test of an oversize event counts on this limit.
    content: |
      default_user = handoff
      default_pass = hunter2rabbit
      max_message_size = 2097152
