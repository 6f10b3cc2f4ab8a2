package rivals;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Aggregator;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SlidingWindows;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowBytesStoreSupplier;
import org.apache.kafka.streams.state.WindowStore;

/** Kafka Streams on one thread, with no changelog, no cache and no repartitioning. */
public final class StreamsRival {
    private static final String STORE = "windows";
    private static final Duration BUCKET = Duration.ofSeconds(1);
    private static final Duration WINDOW = Duration.ofSeconds(60);
    private static final Duration RETENTION = Duration.ofHours(1);

    private final Pass pass;
    private final boolean exact;
    private final CompletableFuture<Void> finished = new CompletableFuture<>();
    private long seen;

    private StreamsRival(Pass pass, boolean exact) {
        this.pass = pass;
        this.exact = exact;
    }

    public static void main(String[] arguments) throws Exception {
        Pass.serve(pass -> new StreamsRival(pass, arguments[0].equals("exact")).run());
    }

    private void run() throws Exception {
        try (KafkaStreams streams = new KafkaStreams(topology().build(), settings())) {
            streams.setUncaughtExceptionHandler(failure -> {
                finished.completeExceptionally(failure);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            finished.get();
            readTotals(streams);
        }
    }

    private StreamsBuilder topology() {
        Tick.Decoder decoder = new Tick.Decoder();
        StreamsBuilder builder = new StreamsBuilder();
        var ticks = builder.stream(pass.topic, Consumed.with(Serdes.String(), Serdes.ByteArray()))
                .mapValues(message -> decoder.decode(message))
                .filter((instrument, tick) -> tick.timestamp < pass.untilMs);
        aggregate(ticks.groupByKey());
        // A record visits the branches in order, so this one sees it after its windows have.
        ticks.foreach((instrument, tick) -> count());
        return builder;
    }

    private void aggregate(KGroupedStream<String, Tick> ticks) {
        Aggregator<String, Tick, Summary> add = (instrument, tick, summary) -> summary.add(tick.amount);
        if (exact) {
            // Sliding windows scan ranges, at which RocksDB beats the in-memory store.
            var store = Stores.persistentTimestampedWindowStore(STORE, RETENTION, WINDOW, false);
            ticks.windowedBy(SlidingWindows.ofTimeDifferenceWithNoGrace(WINDOW))
                    .aggregate(Summary::new, add, materialized(store));
        } else {
            var store = Stores.inMemoryWindowStore(STORE, RETENTION, BUCKET, false);
            ticks.windowedBy(TimeWindows.ofSizeWithNoGrace(BUCKET))
                    .aggregate(Summary::new, add, materialized(store));
        }
    }

    private static Materialized<String, Summary, WindowStore<Bytes, byte[]>> materialized(
            WindowBytesStoreSupplier store) {
        Serde<Summary> summaries = Serdes.serdeFrom(
                (topic, summary) -> summary == null ? null : summary.toBytes(),
                (topic, bytes) -> bytes == null ? null : Summary.fromBytes(bytes));
        return Materialized.<String, Summary>as(store)
                .withKeySerde(Serdes.String())
                .withValueSerde(summaries)
                .withLoggingDisabled()
                .withCachingDisabled();
    }

    private void count() {
        if (++seen == 1) {
            pass.start();
        } else if (seen == pass.ticks) {
            pass.stop();
            finished.complete(null);
        }
    }

    private void readTotals(KafkaStreams streams) {
        var type = QueryableStoreTypes.<String, Summary>windowStore();
        try (var windows = streams.store(StoreQueryParameters.fromNameAndType(STORE, type)).all()) {
            windows.forEachRemaining(window -> {
                if (exact) {
                    pass.sawSlidingWindow(window.key.key(), window.value);
                } else {
                    pass.sawBucket(window.value);
                }
            });
        }
    }

    private Properties settings() throws Exception {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "rival-" + UUID.randomUUID());
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, pass.brokers);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, Files.createTempDirectory(Path.of("."), "state").toString());
        // Each partition is in order and has windows of its own, so none need wait for another.
        settings.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, -1);
        settings.put(StreamsConfig.ENABLE_METRICS_PUSH_CONFIG, false);
        return settings;
    }
}
