package rivals;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;

/** Flink in this JVM at parallelism 1, with heap state, object reuse and no checkpoints. */
public final class FlinkRival {
    private static final String SLIDING_WINDOW = """
            SELECT instrument, COUNT(*) OVER w, SUM(amount) OVER w, MIN(amount) OVER w, MAX(amount) OVER w
            FROM ticks
            WINDOW w AS (PARTITION BY instrument ORDER BY rowtime
                         RANGE BETWEEN INTERVAL '60' SECOND PRECEDING AND CURRENT ROW)
            """;

    // Static, because Flink runs serialised copies of the functions.
    private static volatile Pass pass;

    public static void main(String[] arguments) throws Exception {
        Pass.serve(next -> {
            pass = next;
            StreamExecutionEnvironment flink = environment();
            DataStream<Boolean> results = arguments[0].equals("exact") ? slidingWindows(flink) : buckets(flink);
            results.sinkTo(new DiscardingSink<>());
            flink.execute();
        });
    }

    private static StreamExecutionEnvironment environment() {
        Configuration settings = new Configuration();
        settings.setString("state.backend.type", "hashmap");
        settings.setString("pipeline.object-reuse", "true");
        // OVER keeps each row in state until a watermark passes it.
        settings.setString("pipeline.auto-watermark-interval", "20 ms");
        for (String host : new String[] {
            "rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"
        }) {
            settings.setString(host, "127.0.0.1");
        }
        return StreamExecutionEnvironment.createLocalEnvironment(1, settings);
    }

    private static DataStream<Tick> ticks(StreamExecutionEnvironment flink) {
        KafkaSource<Tick> source = KafkaSource.<Tick>builder()
                .setBootstrapServers(pass.brokers)
                .setTopics(pass.topic)
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(OffsetsInitializer.timestamp(pass.untilMs))
                .setValueOnlyDeserializer(new TickSchema())
                .setProperty("max.poll.records", "5000")
                .build();
        return flink.fromSource(source, WatermarkStrategy.forMonotonousTimestamps(), "ticks");
    }

    private static DataStream<Boolean> buckets(StreamExecutionEnvironment flink) {
        // The topic is keyed already, so the shuffle can go.
        return DataStreamUtils.reinterpretAsKeyedStream(ticks(flink), tick -> tick.instrument, Types.STRING)
                .window(TumblingEventTimeWindows.of(Duration.ofSeconds(1)))
                .aggregate(new Summarize())
                .map(bucket -> {
                    pass.sawBucket(bucket);
                    pass.stop();
                    return true;
                });
    }

    private static DataStream<Boolean> slidingWindows(StreamExecutionEnvironment flink) {
        StreamTableEnvironment tables = StreamTableEnvironment.create(flink);
        Schema eventTime = Schema.newBuilder()
                .columnByMetadata("rowtime", "TIMESTAMP_LTZ(3)")
                .watermark("rowtime", "SOURCE_WATERMARK()")
                .build();
        tables.createTemporaryView("ticks", ticks(flink), eventTime);
        return tables.toDataStream(tables.sqlQuery(SLIDING_WINDOW)).map(row -> {
            pass.sawSlidingWindow(row.<String>getFieldAs(0), summary(row));
            pass.stop();
            return true;
        });
    }

    private static Summary summary(Row row) {
        return new Summary().add(
                (long) row.getField(1), (double) row.getField(2), (double) row.getField(3), (double) row.getField(4));
    }

    private static final class TickSchema extends AbstractDeserializationSchema<Tick> {
        private transient Tick.Decoder decoder;

        @Override
        public Tick deserialize(byte[] message) {
            if (decoder == null) {
                decoder = new Tick.Decoder();
                pass.start();
            }
            return decoder.decode(message);
        }
    }

    private static final class Summarize implements AggregateFunction<Tick, Summary, Summary> {
        @Override
        public Summary createAccumulator() {
            return new Summary();
        }

        @Override
        public Summary add(Tick tick, Summary summary) {
            return summary.add(tick.amount);
        }

        @Override
        public Summary merge(Summary one, Summary other) {
            return one.add(other);
        }

        @Override
        public Summary getResult(Summary summary) {
            return summary;
        }
    }
}
