import static java.lang.Integer.parseInt;
import static java.lang.Long.parseLong;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.net.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.*;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** `Helper PORT BOOTSTRAP` serves the calls that helper.rs describes, with a thread and a producer per connection. */
public class Helper {
    static final Duration PATIENCE = Duration.ofSeconds(180);
    static final ConfigResource ALL_BROKERS = new ConfigResource(ConfigResource.Type.BROKER, "");
    static final Set<String> changedSettings = ConcurrentHashMap.newKeySet();
    static String bootstrap;
    static int brokers;
    static Admin admin;

    KafkaProducer<byte[], byte[]> producer;
    boolean transactional, inTransaction;
    Thread flow;
    volatile boolean flowing;
    volatile Exception failure;
    Future<RecordMetadata> last;

    public static void main(String[] args) throws IOException {
        bootstrap = args[1];
        brokers = bootstrap.split(",").length;
        // Short timeouts, so that a call that went to a frozen broker is soon tried on another.
        admin = Admin.create(Map.of("bootstrap.servers", bootstrap, "request.timeout.ms", 5000,
            "default.api.timeout.ms", 15000, "retry.backoff.ms", 20, "retry.backoff.max.ms", 200));
        try (var listener = new ServerSocket(parseInt(args[0]), 128, InetAddress.getByName("127.0.0.1"))) {
            while (true) {
                var socket = listener.accept();
                new Thread(() -> new Helper().serve(socket)).start();
            }
        }
    }

    void serve(Socket socket) {
        try (socket) {
            socket.setTcpNoDelay(true);
            var lines = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
            for (String line; (line = lines.readLine()) != null; ) {
                String answer;
                try {
                    answer = "ok\t" + call(line.split("\t", -1));
                } catch (Exception error) {
                    answer = "error\t" + error + ", caused by " + error.getCause();
                }
                socket.getOutputStream().write((answer.replace('\n', ' ') + "\n").getBytes(UTF_8));
            }
        } catch (IOException hungUp) {
            // The test has ended.
        } finally {
            flowing = false;
            if (producer != null) producer.close(Duration.ZERO);
        }
    }

    Object call(String[] w) throws Exception {
        switch (w[0]) {
            case "create" -> create(w[1], parseInt(w[2]), parseInt(w[3]), pairs(w, 4));
            case "delete" -> delete(w[1]);
            case "discard" -> admin.deleteTopics(List.of(w[1]));
            case "grow" -> grow(w[1], parseInt(w[2]));
            case "ends" -> { return words(Arrays.stream(ends(w[1])).boxed()); }
            case "delete-records" -> retry(() -> admin.deleteRecords(
                Map.of(partition(w, 1), RecordsToDelete.beforeOffset(parseLong(w[3])))).all().get());
            case "leaders" -> { return words(describe(w[1]).stream().map(Helper::leader)); }
            case "move" -> move(partition(w, 1), parseInt(w[3]));
            case "rotate" -> { return rotate(w[1]); }
            case "elect-uncleanly" -> until(() -> {
                admin.electLeaders(ElectionType.UNCLEAN, Set.of(partition(w, 1))).partitions().get();
                return leader(describe(w[1]).get(parseInt(w[2]))) == parseInt(w[3]);
            });
            case "commits" -> { return commits(w[1], w[2]); }
            case "commit" -> retry(() -> admin.alterConsumerGroupOffsets(
                w[1], Map.of(partition(w, 2), new OffsetAndMetadata(parseLong(w[4])))).all().get());
            case "delete-commit" -> retry(() -> admin.deleteConsumerGroupOffsets(w[1], Set.of(partition(w, 2))).all().get());
            case "coordinator" -> { return coordinator(w[1]); }
            case "quota" -> retry(() -> admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
                new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, w[1])),
                List.of(new ClientQuotaAlteration.Op("consumer_byte_rate", Double.valueOf(w[2])))))).all().get());
            case "set-on-brokers" -> setOnBrokers(w[1], w[2]);
            case "reset-brokers" -> { for (var key : changedSettings) setOnBrokers(key, null); }
            case "scram" -> retry(() -> admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(
                w[2], new ScramCredentialInfo(ScramMechanism.fromMechanismName(w[1]), 4096), w[3]))).all().get());
            case "await-broker" -> awaitBroker(parseInt(w[1]));
            case "await-health" -> awaitHealth();
            case "producer" -> open(pairs(w, 1));
            case "send" -> send(w);
            case "flush" -> { return flush(); }
            case "fill" -> fill(w[1], parseInt(w[2]), parseInt(w[3]), parseLong(w[4]), parseInt(w[5]));
            case "flow" -> flow(w[1], parseInt(w[2]), parseInt(w[3]));
            case "end-transaction" -> endTransaction(Boolean.parseBoolean(w[1]));
            default -> throw new IllegalArgumentException("unknown call " + w[0]);
        }
        return "";
    }

    static TopicPartition partition(String[] words, int at) {
        return new TopicPartition(words[at], parseInt(words[at + 1]));
    }

    static Map<String, String> pairs(String[] words, int from) {
        return Arrays.stream(words).skip(from).map(pair -> pair.split("=", 2))
            .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]));
    }

    static String words(Stream<?> values) {
        return values.map(String::valueOf).collect(Collectors.joining(" "));
    }

    /** Repeats a call for as long as Kafka says that its error may pass. */
    static <T> T retry(Callable<T> call) throws Exception {
        for (long deadline = System.nanoTime() + PATIENCE.toNanos(); ; Thread.sleep(25)) {
            try {
                return call.call();
            } catch (ExecutionException error) {
                if (!(error.getCause() instanceof RetriableException) || System.nanoTime() > deadline) throw error;
            }
        }
    }

    static void until(Callable<Boolean> condition) throws Exception {
        for (long deadline = System.nanoTime() + PATIENCE.toNanos(); !retry(condition); Thread.sleep(25)) {
            if (System.nanoTime() > deadline) throw new IllegalStateException("it never came true");
        }
    }

    // Topics

    static List<Integer> replicas(int partition, int copies) {
        return IntStream.range(0, copies).mapToObj(copy -> 1 + (partition + copy) % brokers).toList();
    }

    static void create(String topic, int partitions, int copies, Map<String, String> settings) throws Exception {
        var plan = new HashMap<Integer, List<Integer>>();
        for (int partition = 0; partition < partitions; partition++) plan.put(partition, replicas(partition, copies));
        var patient = new CreateTopicsOptions().timeoutMs((int) PATIENCE.toMillis());
        until(() -> {
            try {
                admin.createTopics(List.of(new NewTopic(topic, plan).configs(settings)), patient).all().get();
                return true;
            } catch (ExecutionException error) {
                // Either an earlier request was slow and worked, or a namesake is still being deleted.
                if (!(error.getCause() instanceof TopicExistsException)) throw error;
                return admin.listTopics().names().get().contains(topic);
            }
        });
        awaitPartitions(topic, partitions);
    }

    static void grow(String topic, int total) throws Exception {
        var old = describe(topic);
        var plan = IntStream.range(old.size(), total).mapToObj(p -> replicas(p, old.get(0).replicas().size())).toList();
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(total, plan))).all().get();
        awaitPartitions(topic, total);
    }

    /** A leader answers for its offsets only once it has the log. */
    static void awaitPartitions(String topic, int count) throws Exception {
        until(() -> ends(topic).length == count);
    }

    static void delete(String topic) throws Exception {
        admin.deleteTopics(List.of(topic)).all().get();
        until(() -> !admin.listTopics().names().get().contains(topic));
    }

    static List<TopicPartitionInfo> describe(String topic) throws Exception {
        return retry(() -> admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions());
    }

    static long[] ends(String topic) throws Exception {
        var partitions = describe(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
        var wanted = partitions.stream().collect(Collectors.toMap(partition -> partition, any -> OffsetSpec.latest()));
        var found = retry(() -> admin.listOffsets(wanted).all().get());
        return partitions.stream().mapToLong(partition -> found.get(partition).offset()).toArray();
    }

    // Leaders

    static int leader(TopicPartitionInfo info) {
        return info.leader() == null ? -1 : info.leader().id();
    }

    static List<Integer> ids(Collection<Node> nodes) {
        return nodes.stream().map(Node::id).collect(Collectors.toList());
    }

    /** Puts a broker first among each partition's replicas, calls an election, and returns how many it won. */
    static long prefer(String topic, Map<TopicPartitionInfo, Integer> leaders) throws Exception {
        var plan = new HashMap<TopicPartition, Optional<NewPartitionReassignment>>();
        leaders.forEach((info, leader) -> {
            var replicas = ids(info.replicas());
            Collections.rotate(replicas, -replicas.indexOf(leader));
            plan.put(new TopicPartition(topic, info.partition()), Optional.of(new NewPartitionReassignment(replicas)));
        });
        if (plan.isEmpty()) return 0;
        retry(() -> admin.alterPartitionReassignments(plan).all().get());
        var errors = retry(() -> admin.electLeaders(ElectionType.PREFERRED, plan.keySet()).partitions().get());
        return errors.values().stream().filter(Optional::isEmpty).count();
    }

    static void move(TopicPartition partition, int broker) throws Exception {
        until(() -> {
            var info = describe(partition.topic()).get(partition.partition());
            // Under ZooKeeper every try starts a new epoch, which would keep a replica from catching up.
            if (leader(info) != broker && ids(info.isr()).contains(broker)) prefer(partition.topic(), Map.of(info, broker));
            return leader(info) == broker;
        });
    }

    static long rotate(String topic) throws Exception {
        var leaders = new HashMap<TopicPartitionInfo, Integer>();
        for (var info : describe(topic)) {
            var inSync = ids(info.isr());
            Collections.sort(inSync);
            if (inSync.size() > 1) leaders.put(info, inSync.get((inSync.indexOf(leader(info)) + 1) % inSync.size()));
        }
        return prefer(topic, leaders);
    }

    // Groups

    static String commits(String group, String topic) throws Exception {
        var found = retry(() -> admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get());
        return words(describe(topic).stream().map(info -> found.get(new TopicPartition(topic, info.partition())))
            .map(commit -> commit == null ? -1 : commit.offset()));
    }

    /** Works for a group that does not exist yet, too. */
    static int coordinator(String group) throws Exception {
        retry(() -> admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get());
        var partitions = describe("__consumer_offsets");
        return leader(partitions.get(org.apache.kafka.common.utils.Utils.abs(group.hashCode()) % partitions.size()));
    }

    // Brokers

    static ConfigResource broker(int id) {
        return new ConfigResource(ConfigResource.Type.BROKER, String.valueOf(id));
    }

    /** Only the broker itself answers this. */
    static Config settingsOf(int id) throws Exception {
        return retry(() -> admin.describeConfigs(List.of(broker(id))).all().get().get(broker(id)));
    }

    static void setOnBrokers(String key, String value) throws Exception {
        if (value == null) changedSettings.remove(key); else changedSettings.add(key);
        var how = value == null ? AlterConfigOp.OpType.DELETE : AlterConfigOp.OpType.SET;
        var change = new AlterConfigOp(new ConfigEntry(key, value), how);
        retry(() -> admin.incrementalAlterConfigs(Map.of(ALL_BROKERS, List.of(change))).all().get());
        for (int id : replicas(0, brokers)) {
            until(() -> {
                var entry = settingsOf(id).get(key);
                boolean dynamic = entry != null && entry.source() == ConfigEntry.ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG;
                return value == null ? !dynamic : dynamic && value.equals(entry.value());
            });
        }
    }

    static void awaitBroker(int id) throws Exception {
        until(() -> ids(admin.describeCluster().nodes().get()).contains(id));
        settingsOf(id);
    }

    static void awaitHealth() throws Exception {
        for (int id : replicas(0, brokers)) awaitBroker(id);
        until(() -> {
            var names = admin.listTopics(new ListTopicsOptions().listInternal(true)).names().get();
            return admin.describeTopics(names).allTopicNames().get().values().stream()
                .flatMap(topic -> topic.partitions().stream())
                .allMatch(info -> leader(info) >= 0 && info.isr().size() == info.replicas().size());
        });
    }

    // The producer

    void open(Map<String, String> extra) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", bootstrap, "linger.ms", 20,
            "retry.backoff.ms", 20, "request.timeout.ms", 10000, "delivery.timeout.ms", (int) PATIENCE.toMillis(),
            "max.block.ms", PATIENCE.toMillis(), "enable.metrics.push", false));
        // With more, a leader that refuses a producer's first batch may accept its second, out of order.
        settings.put("max.in.flight.requests.per.connection", 1);
        settings.putAll(extra);
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        transactional = extra.containsKey("transactional.id");
        if (transactional) producer.initTransactions();
    }

    static byte[] bytes(String hex) {
        return hex.equals("null") ? null : HexFormat.of().parseHex(hex);
    }

    void send(String[] w) {
        Long time = w[3].equals("-1") ? null : Long.valueOf(w[3]);
        var record = new ProducerRecord<>(w[1], Integer.valueOf(w[2]), time, bytes(w[4]), bytes(w[5]));
        Arrays.stream(w).skip(6).map(pair -> pair.split("=", 2)).forEach(h -> record.headers().add(h[0], bytes(h[1])));
        send(record);
    }

    void send(ProducerRecord<byte[], byte[]> record) {
        if (transactional && !inTransaction) producer.beginTransaction();
        inTransaction = transactional;
        last = producer.send(record, (written, error) -> {
            if (error != null) failure = error;
        });
    }

    void sendLabel(String topic, int partition, long offset, byte[] key, int size) {
        var label = (partition + ":" + offset + ";").getBytes(UTF_8);
        var value = Arrays.copyOf(label, Math.max(size, label.length));
        for (int filled = label.length; filled < value.length; filled *= 2) {
            System.arraycopy(value, 0, value, filled, Math.min(filled, value.length - filled));
        }
        send(new ProducerRecord<>(topic, partition, key, value));
    }

    long flush() throws Exception {
        flowing = false;
        if (flow != null) flow.join();
        producer.flush();
        if (failure != null) throw failure;
        return last == null ? -1 : last.get().offset();
    }

    void fill(String topic, int from, int to, long count, int size) throws Exception {
        var ends = ends(topic);
        for (long index = 0; index < count; index++) {
            for (int partition = from; partition < to; partition++) {
                sendLabel(topic, partition, ends[partition] + index, null, size);
            }
        }
        flush();
    }

    void flow(String topic, int rate, int size) throws Exception {
        var ends = ends(topic);
        flowing = true;
        flow = new Thread(() -> {
            try {
                for (long sent = 0, start = System.nanoTime(); flowing; sent++) {
                    TimeUnit.NANOSECONDS.sleep(start + sent * 1_000_000_000L / rate - System.nanoTime());
                    int partition = (int) (sent % ends.length);
                    long offset = ends[partition]++;
                    sendLabel(topic, partition, offset, ("key-" + offset % 7).getBytes(UTF_8), size);
                }
            } catch (Exception error) {
                failure = error;
            }
        });
        flow.start();
    }

    void endTransaction(boolean commits) throws Exception {
        flush();
        if (commits) producer.commitTransaction(); else producer.abortTransaction();
        inTransaction = false;
    }
}
