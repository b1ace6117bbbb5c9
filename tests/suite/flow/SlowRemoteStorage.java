import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.server.log.remote.storage.*;

/** Remote storage for a test broker. It keeps segments in memory, and takes as long to read one as an object store. */
public class SlowRemoteStorage implements RemoteStorageManager {
    private static final long READ_MS = 50;

    private record Segment(byte[] log, Map<IndexType, byte[]> indexes) {}

    private final Map<RemoteLogSegmentId, Segment> segments = new ConcurrentHashMap<>();

    @Override
    public Optional<RemoteLogSegmentMetadata.CustomMetadata> copyLogSegmentData(
            RemoteLogSegmentMetadata metadata, LogSegmentData data) throws RemoteStorageException {
        try {
            byte[] epochs = new byte[data.leaderEpochIndex().remaining()];
            data.leaderEpochIndex().duplicate().get(epochs);
            Map<IndexType, byte[]> indexes = Map.of(
                IndexType.OFFSET, Files.readAllBytes(data.offsetIndex()),
                IndexType.TIMESTAMP, Files.readAllBytes(data.timeIndex()),
                IndexType.PRODUCER_SNAPSHOT, Files.readAllBytes(data.producerSnapshotIndex()),
                IndexType.LEADER_EPOCH, epochs);
            segments.put(metadata.remoteLogSegmentId(), new Segment(Files.readAllBytes(data.logSegment()), indexes));
            return Optional.empty();
        } catch (IOException error) {
            throw new RemoteStorageException(error);
        }
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata metadata, int start) throws RemoteStorageException {
        return fetchLogSegment(metadata, start, metadata.segmentSizeInBytes() - 1);
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata metadata, int start, int last)
            throws RemoteStorageException {
        try {
            Thread.sleep(READ_MS);
        } catch (InterruptedException cancelled) {
            throw new RemoteStorageException(cancelled);
        }
        return new ByteArrayInputStream(segments.get(metadata.remoteLogSegmentId()).log(), start, last + 1 - start);
    }

    @Override
    public InputStream fetchIndex(RemoteLogSegmentMetadata metadata, IndexType type) throws RemoteStorageException {
        byte[] index = segments.get(metadata.remoteLogSegmentId()).indexes().get(type);
        if (index == null) {
            throw new RemoteResourceNotFoundException("the segment has no index of the type " + type);
        }
        return new ByteArrayInputStream(index);
    }

    @Override
    public void deleteLogSegmentData(RemoteLogSegmentMetadata metadata) {
        segments.remove(metadata.remoteLogSegmentId());
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
