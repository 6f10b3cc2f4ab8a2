package rivals;

import java.nio.ByteBuffer;

/** What every rival keeps for one window of one instrument. */
public class Summary {
    public long count;
    public double sum;
    public double min = Double.POSITIVE_INFINITY;
    public double max = Double.NEGATIVE_INFINITY;

    public Summary add(double amount) {
        return add(1, amount, amount, amount);
    }

    public Summary add(Summary other) {
        return add(other.count, other.sum, other.min, other.max);
    }

    public Summary add(long count, double sum, double min, double max) {
        this.count += count;
        this.sum += sum;
        this.min = Math.min(this.min, min);
        this.max = Math.max(this.max, max);
        return this;
    }

    public byte[] toBytes() {
        return ByteBuffer.allocate(32).putLong(count).putDouble(sum).putDouble(min).putDouble(max).array();
    }

    public static Summary fromBytes(byte[] bytes) {
        ByteBuffer fields = ByteBuffer.wrap(bytes);
        return new Summary().add(fields.getLong(), fields.getDouble(), fields.getDouble(), fields.getDouble());
    }
}
