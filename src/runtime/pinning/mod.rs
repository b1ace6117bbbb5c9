//! Which core each worker starts on. Under `run.pin=auto`, a monitor then moves it off a core that is contended.

#[cfg(target_os = "linux")]
mod choice;
#[cfg(not(target_os = "linux"))]
mod fixed;
#[cfg(target_os = "linux")]
mod monitor;

use std::collections::BTreeMap;

#[cfg(not(target_os = "linux"))]
pub(super) use self::fixed::PinnedWorkers;
#[cfg(target_os = "linux")]
pub(super) use self::monitor::PinnedWorkers;
use crate::config::Pin;
use crate::error::{Error, ErrorKind};

/// The cores that this process may use.
pub(super) struct Machine {
    /// Each core comes with the physical core that it is a thread of.
    allowed: Vec<(usize, String)>,
    /// Under a CPU quota this is fewer than are allowed.
    usable: usize,
}

impl Machine {
    /// Call on a thread that is not pinned: it lists that thread's mask.
    pub(super) fn survey() -> Self {
        let physical = |core: usize| {
            let siblings = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
            (core, std::fs::read_to_string(siblings).unwrap_or_else(|_| core.to_string()))
        };
        let allowed = core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| physical(core.id));
        Self { allowed: allowed.collect(), usable: std::thread::available_parallelism().map_or(1, usize::from) }
    }

    /// One core is left to the fetchers.
    pub(super) fn default_workers(&self) -> usize {
        self.usable.saturating_sub(1).max(1)
    }

    pub(super) fn has_several_cores(&self) -> bool {
        self.allowed.len() > 1
    }

    pub(super) fn cores(&self, pin: &Pin, workers: usize) -> Result<Vec<Option<usize>>, Error> {
        let cores = match pin {
            Pin::Off => Vec::new(),
            // Under a quota every process on the host would pick the same cores.
            Pin::Auto if self.usable < self.allowed.len() || workers > self.allowed.len() => Vec::new(),
            Pin::Auto => self.physical_first(),
            Pin::Cores(cores) => {
                let allowed: Vec<_> = self.allowed.iter().map(|(core, _)| *core).collect();
                if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
                    let why = format!("run.pin names core {core}, but this process may use only {allowed:?}");
                    return Err(Error::new(ErrorKind::Config, why));
                }
                cores.clone()
            }
        };
        Ok((0..workers).map(|worker| cores.get(worker % cores.len().max(1)).copied()).collect())
    }

    /// Cores are taken from the top, because the lowest cores tend to take the interrupts.
    fn physical_first(&self) -> Vec<usize> {
        let mut taken = BTreeMap::<&str, usize>::new();
        let mut ranked = Vec::new();
        for (core, physical) in self.allowed.iter().rev() {
            let siblings = taken.entry(physical).or_default();
            ranked.push((*siblings, *core));
            *siblings += 1;
        }
        ranked.sort_by_key(|(siblings, _)| *siblings);
        ranked.into_iter().map(|(_, core)| core).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cores 4 to 7 of a host on which neighbours are siblings.
    fn machine(usable: usize) -> Machine {
        Machine { allowed: (4..8).map(|core| (core, (core / 2).to_string())).collect(), usable }
    }

    #[test]
    fn auto_takes_physical_cores_before_their_siblings_inside_the_mask() {
        assert_eq!(machine(4).cores(&Pin::Auto, 3).unwrap(), [Some(7), Some(5), Some(6)]);
    }

    #[test]
    fn auto_does_not_pin_under_a_quota_or_with_more_workers_than_cores() {
        assert_eq!(machine(2).default_workers(), 1);
        assert_eq!(machine(2).cores(&Pin::Auto, 1).unwrap(), [None]);
        assert_eq!(machine(4).cores(&Pin::Auto, 5).unwrap(), [None; 5]);
    }

    #[test]
    fn a_listed_core_outside_the_mask_is_refused() {
        let error = machine(4).cores(&Pin::Cores(vec![4, 0]), 2).unwrap_err();
        assert_eq!(error.to_string(), "run.pin names core 0, but this process may use only [4, 5, 6, 7]");
    }
}
