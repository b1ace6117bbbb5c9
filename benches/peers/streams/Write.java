import java.nio.ByteBuffer;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;

/** Java's producer and Kafka Streams as writers of the benchmark. benches/write.py describes the modes. */
public class Write {
    static final int VALUE_BYTES = 100;

    public static void main(String[] args) throws Exception {
        var own = new HashMap<String, String>();
        var settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        for (var word : Arrays.asList(args).subList(5, args.length)) {
            var pair = word.split("=", 2);
            if (pair[0].contains(".")) settings.put(pair[0], pair[1]);
            else own.put(pair[0], pair[1]);
        }
        settings.put("linger.ms", own.get("linger"));
        long records = Long.parseLong(args[4]);
        if (args[0].equals("produce")) produce(settings, args[2], records, Files.readAllBytes(Path.of(own.get("values"))));
        else pipe(settings, args[2], own.get("output"), records, "true".equals(own.get("transactions")));
        System.in.readAllBytes();
    }

    static void produce(Properties settings, String topic, long records, byte[] text) {
        var values = new byte[text.length / VALUE_BYTES][];
        Arrays.setAll(values, index -> Arrays.copyOfRange(text, index * VALUE_BYTES, (index + 1) * VALUE_BYTES));
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        var key = ByteBuffer.allocate(8);
        for (long number = 0; number < records; number++) {
            if (number == records / 3) System.out.println("started");
            producer.send(new ProducerRecord<>(topic, key.putLong(0, number).array(), values[(int) (number % values.length)]));
        }
        producer.flush();
        System.out.println("done");
    }

    static void pipe(Properties settings, String input, String output, long records, boolean transactions) {
        settings.put("application.id", output);
        settings.put("processing.guarantee", transactions ? "exactly_once_v2" : "at_least_once");
        settings.put("commit.interval.ms", transactions ? "100" : "1000");
        var handled = new AtomicLong();
        var builder = new StreamsBuilder();
        builder.stream(input, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray())).mapValues(value -> {
            for (int at = 8; at < VALUE_BYTES - 1; at++) {
                if (value[at] >= 'a' && value[at] <= 'z') value[at] -= 32;
            }
            long count = handled.incrementAndGet();
            if (count == records / 3) System.out.println("started");
            if (count == records) System.out.println("done");
            return value;
        }).to(output, Produced.with(Serdes.ByteArray(), Serdes.ByteArray()));
        new KafkaStreams(builder.build(), settings).start();
    }
}
