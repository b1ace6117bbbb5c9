import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Starts one of Kafka's own consumers for each line of input: a file for its values, a topic or a pattern that ends in
 * a star, and settings. A consumer closes when its file is deleted.
 */
public class Consumers {
    public static void main(String[] args) throws Exception {
        var orders = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String order; (order = orders.readLine()) != null; ) {
            var words = order.split("\t");
            new Thread(() -> consume(args[0], words)).start();
        }
        System.exit(0);
    }

    static void consume(String bootstrap, String[] words) {
        var settings = new Properties();
        settings.put("bootstrap.servers", bootstrap);
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", "200");
        settings.put("enable.metrics.push", "false");
        for (var setting : List.of(words).subList(2, words.length)) {
            var pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        try (var output = new FileOutputStream(words[0]);
             var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            if (words[1].endsWith("*")) consumer.subscribe(new SubscriptionPattern(words[1]));
            else consumer.subscribe(List.of(words[1]));
            while (Files.exists(Path.of(words[0]))) {
                for (var record : consumer.poll(Duration.ofMillis(200))) output.write((record.value() + "\n").getBytes());
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }
}
