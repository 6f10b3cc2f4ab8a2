package rivals;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;

/** One timed pass over a topic's first ticks, which are those stamped before untilMs. */
public final class Pass {
    public interface Job {
        void run(Pass pass) throws Exception;
    }

    public final String brokers;
    public final String topic;
    public final long ticks;
    public final long untilMs;

    private final Summary buckets = new Summary();
    private final Map<String, Summary> fullestWindows = new HashMap<>();
    private long startNs;
    private long stopNs;

    private Pass(String[] words) {
        brokers = words[0];
        topic = words[1];
        ticks = Long.parseLong(words[2]);
        untilMs = Long.parseLong(words[3]);
    }

    /** Runs one pass for each line of input, so that the JVM stays warm between rounds. */
    public static void serve(Job job) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Pass pass = new Pass(line.split(" "));
            job.run(pass);
            System.out.println(pass.result());
        }
    }

    public void start() {
        startNs = System.nanoTime();
    }

    public void stop() {
        stopNs = System.nanoTime();
    }

    public void sawBucket(Summary bucket) {
        buckets.add(bucket);
    }

    /** A pass spans less than a window, so an instrument's fullest window has all its ticks. */
    public void sawSlidingWindow(String instrument, Summary window) {
        fullestWindows.merge(instrument, window, (old, next) -> next.count > old.count ? next : old);
    }

    private String result() {
        Summary total = new Summary().add(buckets);
        fullestWindows.values().forEach(total::add);
        double rate = ticks * 1e9 / (stopNs - startNs);
        return "{\"rate\": " + rate + ", \"count\": " + total.count + ", \"sum\": " + total.sum + "}";
    }
}
