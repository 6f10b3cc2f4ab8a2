# docker compose up                     Kafka, the service on port 8000 and a simulated market
# docker compose --profile sharded up   also three members of a shard group, on ports 8001-8003
#
# Producers on this machine reach Kafka at 127.0.0.1:9092. Every port is published on loopback
# alone, which is why writes need no token here.

x-tickstats: &tickstats
  build: .
  read_only: true
  tmpfs: ["/tmp:size=64m,mode=1777"]  # Protobuf schemas are compiled in a temporary folder.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  TICKSTATS_BROKERS: kafka:19092
  TICKSTATS_CREATE_TOPIC: "true"
  TICKSTATS_PARTITIONS: "6"
  TICKSTATS_HISTORY: 26h
  TICKSTATS_SESSION: 00:00 UTC
  TICKSTATS_PORT: "8000"
  TICKSTATS_OPEN_WRITES: "true"

x-server: &server
  <<: *tickstats
  depends_on:
    kafka:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
    interval: 5s
    timeout: 5s
    start_period: 60s

x-member: &member
  <<: *server
  profiles: [sharded]
  environment:
    <<: *settings
    TICKSTATS_SHARD_GROUP: tickstats
    TICKSTATS_SHARD_SECRET: ${TICKSTATS_SHARD_SECRET:-only-for-this-local-demo}

services:
  kafka:
    image: apache/kafka:4.2.0
    ports: ["127.0.0.1:9092:9092"]
    # One KAFKA_ property replaces the image's whole default configuration, so this list is complete.
    environment:
      CLUSTER_ID: dGlja3N0YXRzLWRlbW8uLg
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,INTERNAL://0.0.0.0:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /tmp/kafka-data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 15s
      start_period: 60s

  tickstats:
    <<: *server
    command: [serve]
    environment: *settings
    ports: ["127.0.0.1:8000:8000"]

  simulator:
    <<: *tickstats
    command: [simulate, --brokers, "kafka:19092", --rate, "1000", --instruments, "50"]
    depends_on:
      tickstats:
        condition: service_healthy

  member-1:
    <<: *member
    command: [serve, --advertise, "http://member-1:8000"]
    ports: ["127.0.0.1:8001:8000"]

  member-2:
    <<: *member
    command: [serve, --advertise, "http://member-2:8000"]
    ports: ["127.0.0.1:8002:8000"]

  member-3:
    <<: *member
    command: [serve, --advertise, "http://member-3:8000"]
    ports: ["127.0.0.1:8003:8000"]
