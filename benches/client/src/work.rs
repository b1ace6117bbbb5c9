//! What a handler does for each record, beyond adding it to the checksum.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tally::Job;

/// Each record follows this many links in the handler's state, as a lookup in a tree does.
const LOOKUPS: usize = 16;

#[derive(Clone)]
pub enum Work {
    Compute(Duration),
    /// Each entry of the table holds the index of the next to visit.
    LookUp {
        table: Vec<u32>,
        index: usize,
    },
}

impl Work {
    pub fn of(job: &Job) -> Option<Self> {
        let compute = job.get("app.work.ns").map(|nanos| Self::Compute(Duration::from_nanos(nanos)));
        compute.or_else(|| job.get("app.state.kib").map(Self::look_up))
    }

    /// The entries form one cycle in a scattered order, so that the processor cannot fetch them ahead.
    fn look_up(kib: usize) -> Self {
        let entries = (kib * 1024 / size_of::<u32>()).next_power_of_two() as u32;
        let next = |index: u32| index.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) % entries;
        Self::LookUp { table: (0..entries).map(next).collect(), index: 0 }
    }

    #[inline(never)]
    pub fn run(&mut self) {
        match self {
            Self::Compute(time) => {
                let start = Instant::now();
                while start.elapsed() < *time {}
            }
            Self::LookUp { table, index } => {
                for _ in 0..LOOKUPS {
                    *index = black_box(table[*index]) as usize;
                }
            }
        }
    }
}
