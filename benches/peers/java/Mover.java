import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.common.*;

/** `Mover BOOT TOPIC`: for each line on standard input, moves the leader of partition 0 and prints the new one. */
public class Mover {
    public static void main(String[] args) throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]));
                var lines = new Scanner(System.in)) {
            while (lines.hasNextLine()) {
                lines.nextLine();
                System.out.println(move(admin, args[1]));
            }
        }
    }

    static int move(Admin admin, String topic) throws Exception {
        var partition = new TopicPartition(topic, 0);
        var now = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().get(0);
        var replicas = new ArrayList<>(now.replicas().stream().map(Node::id).toList());
        Collections.rotate(replicas, -replicas.indexOf(now.leader().id()) - 1);
        admin.alterPartitionReassignments(Map.of(partition, Optional.of(new NewPartitionReassignment(replicas))))
            .all().get();
        var refusal = admin.electLeaders(ElectionType.PREFERRED, Set.of(partition)).partitions().get().get(partition);
        if (refusal.isPresent()) throw new IllegalStateException("the leader did not move", refusal.get());
        return replicas.get(0);
    }
}
