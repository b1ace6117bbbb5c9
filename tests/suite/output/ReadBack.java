import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.utils.Utils;

/**
 * Prints the committed records of some topics, once no transaction in them is open. Each line has the topic, the
 * partition, the partition that Java chooses for the key, the timestamp, the key, the value and the headers.
 */
public class ReadBack {
    public static void main(String[] args) {
        var out = new java.io.PrintWriter(System.out);
        try (var all = consumer(args[0], "read_uncommitted"); var committed = consumer(args[0], "read_committed")) {
            var counts = new HashMap<String, Integer>();
            var partitions = new ArrayList<TopicPartition>();
            for (var topic : Arrays.asList(args).subList(1, args.length)) {
                counts.put(topic, all.partitionsFor(topic).size());
                for (int index = 0; index < counts.get(topic); index++) partitions.add(new TopicPartition(topic, index));
            }
            var ends = all.endOffsets(partitions);
            committed.assign(partitions);
            committed.seekToBeginning(partitions);
            long deadline = System.nanoTime() + Duration.ofMinutes(3).toNanos();
            while (partitions.stream().anyMatch(partition -> committed.position(partition) < ends.get(partition))) {
                if (System.nanoTime() > deadline) throw new IllegalStateException("a transaction stays open");
                for (var record : committed.poll(Duration.ofMillis(100))) {
                    int chosen = record.key() == null ? -1 : Utils.toPositive(Utils.murmur2(record.key())) % counts.get(record.topic());
                    out.print(record.topic() + " " + record.partition() + " " + chosen + " " + record.timestamp());
                    out.print(" " + hex(record.key()) + " " + hex(record.value()));
                    for (var header : record.headers()) out.print(" " + header.key() + "=" + hex(header.value()));
                    out.println();
                }
            }
        }
        out.flush();
    }

    static String hex(byte[] bytes) {
        return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
    }

    static KafkaConsumer<byte[], byte[]> consumer(String bootstrap, String isolation) {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "isolation.level", isolation);
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }
}
