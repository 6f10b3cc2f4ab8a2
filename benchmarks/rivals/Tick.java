package rivals;

import com.dslplatform.json.CompiledJson;
import com.dslplatform.json.DslJson;
import com.dslplatform.json.JsonReader;
import com.dslplatform.json.runtime.Settings;
import java.io.IOException;
import java.io.UncheckedIOException;

@CompiledJson
public class Tick {
    public String instrument;
    public double amount;
    public long timestamp;

    /** Decodes with dsl-json's generated code and one reused reader. Not thread-safe. */
    public static final class Decoder {
        private final DslJson<Object> json = new DslJson<>(Settings.basicSetup());
        private final JsonReader<Object> reader = json.newReader();
        private final JsonReader.ReadObject<Tick> converter = json.tryFindReader(Tick.class);

        public Tick decode(byte[] message) {
            try {
                return reader.process(message, message.length).next(converter);
            } catch (IOException malformed) {
                throw new UncheckedIOException(malformed);
            }
        }
    }
}
