//! Watches Fetches from the network's side: how many bytes they bring, and when one partition is read in stripes.

use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;

use super::socket::SocketId;

/// A partition counts as striped while this many Fetches for it are in flight at rising offsets. A seek alone can
/// explain two.
const STRIPED_FETCHES: usize = 3;

#[derive(Default)]
pub(super) struct FetchTraffic {
    /// The bytes of records that brokers have put in replies.
    pub bytes_served: usize,
    /// For each partition, the Fetches that are in flight for it, oldest first.
    in_flight: BTreeMap<usize, Vec<RequestedRange>>,
}

struct RequestedRange {
    socket: SocketId,
    process: usize,
    offset: i64,
}

impl FetchTraffic {
    /// Returns the partition and offset of each stripe that the request asks for.
    pub(super) fn note_sent(&mut self, socket: SocketId, process: usize, request: &FetchRequest) -> Vec<(usize, i64)> {
        let mut stripes = Vec::new();
        for partition in request.topics.iter().flat_map(|topic| &topic.partitions) {
            let index = partition.partition as usize;
            let offset = partition.fetch_offset;
            let ranges = self.in_flight.entry(index).or_default();
            ranges.push(RequestedRange { socket, process, offset });
            if ends_in_stripe(ranges) {
                stripes.push((index, offset));
            }
        }
        stripes
    }

    /// Forgets a socket's Fetch, because its reply has arrived or the socket has closed.
    pub(super) fn note_ended(&mut self, socket: SocketId) {
        for ranges in self.in_flight.values_mut() {
            ranges.retain(|range| range.socket != socket);
        }
    }

    pub(super) fn is_striped(&self, index: usize) -> bool {
        self.in_flight.get(&index).is_some_and(|ranges| ends_in_stripe(ranges))
    }
}

/// Whether the newest Fetch lies beyond enough others of its process.
fn ends_in_stripe(ranges: &[RequestedRange]) -> bool {
    let Some(newest) = ranges.last() else { return false };
    let below = ranges.iter().filter(|range| range.process == newest.process && range.offset < newest.offset);
    below.count() + 1 >= STRIPED_FETCHES
}
