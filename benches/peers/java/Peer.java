import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** The Java consumer as a peer, with the command line and report of ../tally. Settings are the consumer's own. */
public class Peer {
    /** The least time that untimed drains give the JIT. */
    static final Duration WARM_UP = Duration.ofSeconds(3);

    public static void main(String[] args) throws IOException {
        boolean live = args[0].equals("live");
        long warm = System.nanoTime() + WARM_UP.toNanos();
        boolean warmsUp = !live && System.getenv("BENCH_NO_WARM_UP") == null;
        while (warmsUp && System.nanoTime() < warm) run(args, false);
        System.out.print(run(args, live));
    }

    static double cpuSeconds() {
        var system = java.lang.management.ManagementFactory.getOperatingSystemMXBean();
        return ((com.sun.management.OperatingSystemMXBean) system).getProcessCpuTime() / 1e9;
    }

    static Map<String, Object> config(String[] args, boolean live) {
        var config = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", args[1],
            "enable.auto.commit", "false",
            "auto.offset.reset", live ? "latest" : "earliest",
            "receive.buffer.bytes", "-1"));
        String ca = System.getenv("BENCH_CA");
        if (ca != null) {
            config.putAll(Map.of("security.protocol", "SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", ca));
        }
        String scram = System.getenv("BENCH_SCRAM");
        if (scram != null) {
            String[] login = scram.split(":", 2);
            config.put("security.protocol", "SASL_SSL");
            config.put("sasl.mechanism", "SCRAM-SHA-512");
            config.put("sasl.jaas.config", "org.apache.kafka.common.security.scram.ScramLoginModule required"
                + " username=\"%s\" password=\"%s\";".formatted(login[0], login[1]));
        }
        if (System.getenv("BENCH_COMMITTED") != null) config.put("isolation.level", "read_committed");
        for (int i = 5; i < args.length; i++) config.put(args[i].split("=")[0], args[i].split("=")[1]);
        return config;
    }

    static String run(String[] args, boolean live) throws IOException {
        int partitions = Integer.parseInt(args[3]);
        long total = Long.parseLong(args[4]);
        long records = 0;
        long sum = 0;
        long start = 0;
        double cpu = cpuSeconds();
        var seen = new HashSet<Integer>();
        var samples = new ArrayList<long[]>();
        var bytes = new ByteBufferDeserializer();
        try (var consumer = new KafkaConsumer<>(config(args, live), bytes, bytes)) {
            consumer.assign(IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(args[2], p)).toList());
            while (records < total) {
                for (var record : consumer.poll(Duration.ofMillis(500))) {
                    ByteBuffer value = record.value();
                    if (live) {
                        var now = Instant.now();
                        long sent = value.order(ByteOrder.LITTLE_ENDIAN).getLong(value.position());
                        if (sent == 0) {
                            boolean isFirst = seen.add(record.partition());
                            if (isFirst && seen.size() == partitions) System.out.println("ready");
                            continue;
                        }
                        long handled = now.getEpochSecond() * 1_000_000_000L + now.getNano();
                        samples.add(new long[] {record.partition(), sent, handled});
                    }
                    if (records == 0) {
                        start = System.nanoTime();
                        cpu = cpuSeconds();
                    }
                    records++;
                    sum += record.key().remaining() + value.remaining() + (value.get(value.limit() - 1) & 255);
                }
            }
            double wall = (System.nanoTime() - start) / 1e9;
            double used = cpuSeconds() - cpu;
            var status = List.of(Files.readString(Path.of("/proc/self/status")).split("\\s+"));
            var report = new StringBuilder("records=%s sum=%s wall_s=%s cpu_s=%s rss_kib=%s\n"
                .formatted(records, sum, wall, used, status.get(status.indexOf("VmHWM:") + 1)));
            for (long[] sample : samples) report.append(sample[0] + " " + sample[1] + " " + sample[2] + "\n");
            return report.toString();
        }
    }
}
