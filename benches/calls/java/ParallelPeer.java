import io.confluent.parallelconsumer.ParallelConsumer;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import io.confluent.parallelconsumer.PollContext;
import io.confluent.parallelconsumer.reactor.ReactorProcessor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/**
 * Confluent's Parallel Consumer in key order, with the command line, the service and the report of peers/tally.
 * It takes engine=threads|reactor and buffer=RECORDS, and first makes an untimed run for the JIT.
 */
public class ParallelPeer {
    static final int KEYS = 100_000;
    static final int HOT_KEY = 0;

    final Map<String, String> settings = new HashMap<>();
    final AtomicLongArray nextOffsets = new AtomicLongArray(KEYS);
    final AtomicLong records = new AtomicLong();
    final AtomicLong sum = new AtomicLong();
    final CompletableFuture<String> report = new CompletableFuture<>();
    final String[] args;
    final long total;
    volatile long start;
    volatile double cpuAtStart;

    ParallelPeer(String[] args, long total) {
        this.args = args;
        this.total = total;
        for (int i = 5; i < args.length; i++) settings.put(args[i].split("=")[0], args[i].split("=")[1]);
    }

    public static void main(String[] args) throws Exception {
        long total = Long.parseLong(args[4]);
        var warmUp = new ParallelPeer(args, Math.min(total, 100_000));
        var consumer = warmUp.start();
        warmUp.report.get();
        consumer.closeDontDrainFirst();

        var timed = new ParallelPeer(args, total);
        timed.start();
        String figures = timed.report.get();
        var status = List.of(Files.readString(Path.of("/proc/self/status")).split("\\s+"));
        System.out.println(figures + " rss_kib=" + status.get(status.indexOf("VmHWM:") + 1));
        Runtime.getRuntime().halt(0);
    }

    ParallelConsumer<byte[], ByteBuffer> start() {
        var config = Map.<String, Object>of(
            "bootstrap.servers", args[1],
            "group.id", "bench-" + System.nanoTime(),
            "enable.auto.commit", "false",
            "auto.offset.reset", "earliest",
            "max.poll.records", "5000",
            "receive.buffer.bytes", "-1");
        var values = new org.apache.kafka.common.serialization.ByteBufferDeserializer();
        var options = ParallelConsumerOptions.<byte[], ByteBuffer>builder()
            .consumer(new KafkaConsumer<>(config, new ByteArrayDeserializer(), values))
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .maxConcurrency(Integer.parseInt(settings.get("concurrency")))
            .messageBufferSize(Integer.parseInt(settings.get("buffer")))
            .build();
        var time = Duration.ofMillis(Long.parseLong(settings.get("call.ms")));
        if (settings.get("engine").equals("reactor")) {
            var processor = new ReactorProcessor<>(options, Schedulers::immediate);
            processor.subscribe(List.of(args[2]));
            processor.react(context -> {
                begin();
                return (time.isZero() ? Mono.just(0L) : Mono.delay(time)).doOnNext(ignored -> end(context));
            });
            return processor;
        }
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(args[2]));
        processor.poll(context -> {
            begin();
            long until = System.nanoTime() + time.toNanos();
            while (System.nanoTime() < until) LockSupport.parkNanos(until - System.nanoTime());
            end(context);
        });
        return processor;
    }

    static double cpuSeconds() {
        var system = java.lang.management.ManagementFactory.getOperatingSystemMXBean();
        return ((com.sun.management.OperatingSystemMXBean) system).getProcessCpuTime() / 1e9;
    }

    void begin() {
        if (start == 0) {
            start = System.nanoTime();
            cpuAtStart = cpuSeconds();
        }
    }

    void end(PollContext<byte[], ByteBuffer> context) {
        var record = context.getSingleConsumerRecord();
        int key = (int) ByteBuffer.wrap(record.key()).order(ByteOrder.LITTLE_ENDIAN).getLong();
        if (nextOffsets.getAndSet(key, record.offset() + 1) > record.offset()) {
            report.completeExceptionally(new IllegalStateException("key " + key + " is out of order"));
        }
        if (key == HOT_KEY) return;
        ByteBuffer value = record.value();
        sum.addAndGet(record.key().length + value.remaining() + (value.get(value.limit() - 1) & 255));
        if (records.incrementAndGet() == total) {
            double wall = (System.nanoTime() - start) / 1e9;
            double cpu = cpuSeconds() - cpuAtStart;
            report.complete("records=%s sum=%s wall_s=%s cpu_s=%s".formatted(total, sum.get(), wall, cpu));
        }
    }
}
