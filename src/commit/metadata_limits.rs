//! How much metadata the coordinator accepts. It does not say, so the limits start at Kafka's defaults and fall when it
//! refuses a commit.

use super::METADATA_CHARS;
use crate::limits::KIB;
use crate::wire::Code;

/// A commit must fit one batch of the offsets topic, which has 1 MiB by default.
const REQUEST_CHARS: usize = 512 * KIB;

/// A shorter map would let a partition have only a handful of calls at once, so none is written.
const LEAST_USEFUL_CHARS: usize = 200;

pub(super) struct MetadataLimits {
    /// For one partition. It is zero if no map is written.
    pub partition: usize,
    /// For all the partitions of one request.
    pub request: usize,
}

impl Default for MetadataLimits {
    fn default() -> Self {
        Self { partition: METADATA_CHARS, request: REQUEST_CHARS }
    }
}

impl MetadataLimits {
    /// Lowers a limit if the refusal may be due to the sizes that were sent. Returns whether it may.
    pub(super) fn handle_refusal(&mut self, code: Code, partition_chars: usize, request_chars: usize) -> bool {
        match code {
            Code::OFFSET_METADATA_TOO_LARGE if partition_chars > 0 => {
                if partition_chars <= self.partition {
                    self.lower_partition_limit(partition_chars);
                }
                true
            }
            // Kafka 4 answers a commit that is too large with the second code.
            Code::INVALID_COMMIT_OFFSET_SIZE | Code::UNKNOWN_SERVER_ERROR if request_chars > METADATA_CHARS => {
                self.request = self.request.min(request_chars / 2).max(METADATA_CHARS);
                true
            }
            _ => false,
        }
    }

    fn lower_partition_limit(&mut self, refused: usize) {
        self.partition = Some(refused / 2).filter(|limit| *limit >= LEAST_USEFUL_CHARS).unwrap_or(0);
        let effect = match self.partition {
            0 => "finished records beyond the commit will repeat after a restart".to_owned(),
            limit => format!("{limit} are used from now on, so a slow key holds up its partition sooner"),
        };
        tracing::warn!(
            "the broker refuses {refused} characters of commit metadata: {effect}. Raise its offset.metadata.max.bytes \
             to {METADATA_CHARS}"
        );
    }
}
