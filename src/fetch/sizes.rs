//! How much a Fetch asks for, given the settings, a worker's budget and the link.

use super::limits::FIRST_FETCH_BYTES;
use crate::config::FetchSettings;
use crate::limits::{KIB, MAX_BATCH_BYTES, WINDOW_REPLIES};
use crate::memory::BudgetSnapshot;

/// What the fetcher has found out about the way to its broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LinkTraits {
    /// The round trip is long enough for more lanes to be of use.
    pub is_distant: bool,
    /// How many catch-up Fetches to keep in flight, once the link has proved to be the limit.
    pub depth: Option<usize>,
    /// The most that one reply should bring, if the link is very slow or a quota is used up.
    pub reply_limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sizes {
    /// What one Fetch aims at.
    pub reply: usize,
    /// What it aims at for one partition.
    pub part: usize,
    /// The same, if the backlog need not be spread over many lanes.
    pub largest_part: usize,
    /// The same, for a partition whose shape is not known. It is small where stripes will be sized from the reply.
    pub first_part: usize,
    /// The most that it ever asks for of one partition.
    pub part_limit: usize,
    /// What one worker may have queued or about to arrive. It is small, so that the bytes stay in cache.
    pub window: usize,
    /// What one partition may have queued: the part being handled and the next.
    pub credit: usize,
    /// What a partition that may have to wait is given at a time. Every partition could hold
    /// twice this, and none would have to drop anything.
    pub ration: usize,
    pub allow_stripes: bool,
}

impl Sizes {
    /// `partitions` counts those of this broker, which are taken to be spread evenly over `workers`. `backlog` is the
    /// bytes of theirs that no Fetch has asked for yet.
    pub(super) fn new(
        settings: &FetchSettings,
        budget: &BudgetSnapshot,
        partitions: usize,
        workers: usize,
        backlog: usize,
        link: LinkTraits,
    ) -> Self {
        let largest_reply = settings.max_bytes.min(budget.budget / 4).max(1);
        let part_limit =
            settings.partition_max_bytes.min(largest_reply).min(budget.budget / 8).clamp(1, MAX_BATCH_BYTES);
        // Far away, a lane's rate does not grow with its replies, and smaller ones spread a backlog over more lanes.
        let mut reply = if link.is_distant { part_limit } else { largest_reply };
        if let Some(depth) = link.depth {
            let reservable = budget.broker_cap() * workers.min(partitions);
            reply = (reservable / depth).clamp(part_limit.div_ceil(4), part_limit);
            // Replies shrink towards the end of a backlog, or all lanes would wait for the last large one.
            reply = reply.min(backlog / depth).max(part_limit.div_ceil(8));
        }
        let reply = reply.min(link.reply_limit.unwrap_or(usize::MAX));
        let part = part_limit.min(reply);
        let neighbours = (partitions * budget.senders).div_ceil(workers).max(1);
        let has_partition_for_each_lane = link.depth.is_some_and(|depth| partitions >= depth);
        Self {
            reply,
            part,
            largest_part: part_limit.min(link.reply_limit.unwrap_or(usize::MAX)),
            first_part: if link.is_distant && !has_partition_for_each_lane { FIRST_FETCH_BYTES } else { part_limit },
            part_limit,
            window: (WINDOW_REPLIES * largest_reply).max(64 * KIB),
            credit: 2 * part_limit,
            ration: (BudgetSnapshot::stall_limit(budget.budget) / 2 / neighbours).clamp(1, part),
            allow_stripes: link.depth.is_some(),
        }
    }
}
