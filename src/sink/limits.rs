//! The sinks' fixed limits, each with its reason.

use std::time::Duration;

const KIB: usize = 1024;

/// How much a sink gathers before it writes. A pipe holds this much, and the buffer stays in cache.
pub(super) const SINK_BUFFER_BYTES: usize = 64 * KIB;

/// The longest line that the `exec` sink's child may print: enough for a stack trace in an error.
pub(super) const EXEC_ANSWER_BYTES: usize = 64 * KIB;

/// How long that child has to exit once its input is closed. Its work is flushed by then.
pub(super) const EXEC_EXIT_WAIT: Duration = Duration::from_secs(3);

/// How much of a key or value is encoded at a time. It is a multiple of three, so that pieces of base64 join up.
pub(super) const PIECE_BYTES: usize = 18 * KIB;

/// How much work may lie ahead of that child: little beside the 20 s of `run.drain.ms`, and enough to keep it busy.
pub(super) const EXEC_WORK_AHEAD: Duration = Duration::from_secs(1);

/// The most that the sink's buffer, the pipe and a child's own buffer hold together.
pub(super) const EXEC_PIPELINE_BYTES: usize = 4 * SINK_BUFFER_BYTES;

/// How much of the records since the last flush a worker keeps under `sink.answers=flush`, before it flushes early.
pub(super) const EXEC_KEPT_BYTES: usize = 2048 * KIB;
pub(super) const EXEC_KEPT_RECORDS: usize = 8192;

/// The longest answer under that setting: 1 KiB for each of those records.
pub(super) const EXEC_REJECTIONS_BYTES: usize = EXEC_KEPT_RECORDS * KIB;

/// How many bytes of lines the `file` sink compresses together. Larger blocks gain almost nothing.
pub(super) const FILE_BLOCK_BYTES: usize = 1024 * KIB;

/// How many bytes of lines may wait for that on one worker. With many partitions, the blocks are smaller.
pub(super) const FILE_UNCOMPRESSED_BYTES: usize = 4096 * KIB;
