"""The bucketed window. Nothing here imports Kafka, HTTP or a clock."""
