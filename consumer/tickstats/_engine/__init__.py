"""The pure core: batches and a time in, summaries out. It knows neither Kafka nor HTTP."""
