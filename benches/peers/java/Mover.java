import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.common.*;

/** `Mover BOOT TOPIC`: for each line on standard input, moves the leader of partition 0 and prints the new one. */
public class Mover {
    public static void main(String[] args) throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]));
                var lines = new Scanner(System.in)) {
            // Asked only once, because a broker's answer can lag behind a move.
            var start = admin.describeTopics(List.of(args[1])).allTopicNames().get().get(args[1]).partitions().get(0);
            var replicas = new ArrayList<>(start.replicas().stream().map(Node::id).toList());
            Collections.rotate(replicas, -replicas.indexOf(start.leader().id()));
            while (lines.hasNextLine()) {
                lines.nextLine();
                Collections.rotate(replicas, -1);
                move(admin, new TopicPartition(args[1], 0), replicas);
                System.out.println(replicas.get(0));
            }
        }
    }

    static void move(Admin admin, TopicPartition partition, List<Integer> replicas) throws Exception {
        admin.alterPartitionReassignments(Map.of(partition, Optional.of(new NewPartitionReassignment(replicas))))
            .all().get();
        var refusal = admin.electLeaders(ElectionType.PREFERRED, Set.of(partition)).partitions().get().get(partition);
        if (refusal.isPresent()) throw new IllegalStateException("the leader did not move", refusal.get());
    }
}
