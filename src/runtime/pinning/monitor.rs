//! Keeps workers off cores that other threads use, under `run.pin=auto`. It runs on the thread `pl-pin`, and reads the
//! cores' and the workers' CPU times from Linux's `/proc`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::Machine;
use super::choice::{CoreLoad, WorkerLoad, reassign};
use crate::limits::{FIRST_PIN_CHECK, PIN_CHECK_INTERVAL};
use crate::metrics::WorkerGauges;
use crate::sync::lock;

/// The workers that are running, by index. A worker takes itself out before its thread ends, under the lock, so no
/// thread id in here can have been given to another thread.
#[derive(Clone, Default)]
pub(in crate::runtime) struct PinnedWorkers(Arc<Mutex<BTreeMap<usize, PinnedWorker>>>);

struct PinnedWorker {
    thread: libc::pid_t,
    core: Option<usize>,
    gauges: Arc<WorkerGauges>,
}

/// The calling thread stays among the [`PinnedWorkers`] until this is dropped.
pub(in crate::runtime) struct Registration<'a> {
    workers: &'a PinnedWorkers,
    index: usize,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.workers.0).remove(&self.index);
    }
}

/// CPU times since boot, in clock ticks.
struct Sample {
    cores: BTreeMap<usize, CoreTicks>,
    workers: BTreeMap<usize, u64>,
}

#[derive(Clone, Copy)]
struct CoreTicks {
    busy: u64,
    total: u64,
}

impl PinnedWorkers {
    pub(in crate::runtime) fn register(
        &self,
        index: usize,
        core: Option<usize>,
        gauges: &Arc<WorkerGauges>,
    ) -> Registration<'_> {
        // SAFETY: The call takes no arguments and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t;
        lock(&self.0).insert(index, PinnedWorker { thread, core, gauges: Arc::clone(gauges) });
        Registration { workers: self, index }
    }

    /// The body of the thread. It returns when the other end of `running` is dropped, or if `/proc` cannot be read.
    pub(in crate::runtime) fn monitor(&self, machine: &Machine, running: &Receiver<()>) {
        if let Err(error) = self.watch(machine, running) {
            tracing::debug!(%error, "the load on the cores cannot be read, so workers stay where they are pinned");
        }
    }

    fn watch(&self, machine: &Machine, running: &Receiver<()>) -> io::Result<()> {
        let mut random = fastrand::Rng::new();
        let mut before = self.sample()?;
        let mut wait = FIRST_PIN_CHECK;
        while running.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let after = self.sample()?;
            self.repin(machine, &before, &after, &mut random);
            before = after;
            // Processes that share a core look at different times, so that one of them leaves and the other stays.
            wait = PIN_CHECK_INTERVAL.mul_f64(0.5 + random.f64());
        }
        Ok(())
    }

    fn sample(&self) -> io::Result<Sample> {
        let cores = fs::read_to_string("/proc/stat")?.lines().filter_map(core_ticks).collect();
        let mut workers = BTreeMap::new();
        for (index, worker) in lock(&self.0).iter() {
            let stat = fs::read_to_string(format!("/proc/self/task/{}/stat", worker.thread))?;
            workers.insert(*index, thread_ticks(&stat));
        }
        Ok(Sample { cores, workers })
    }

    fn repin(&self, machine: &Machine, before: &Sample, after: &Sample, random: &mut fastrand::Rng) {
        let mut cores = Vec::new();
        let mut interval = 0;
        for (id, physical) in &machine.allowed {
            let (Some(before), Some(after)) = (before.cores.get(id), after.cores.get(id)) else { return };
            let total = after.total.saturating_sub(before.total);
            if total == 0 {
                return;
            }
            let busy = after.busy.saturating_sub(before.busy) as f64 / total as f64;
            cores.push(CoreLoad { id: *id, physical: physical.clone(), busy });
            interval = interval.max(total);
        }
        let mut workers = lock(&self.0);
        let load = |(index, worker): (&usize, &PinnedWorker)| {
            let ticks = |sample: &Sample| sample.workers.get(index).copied().unwrap_or(0);
            let busy = ticks(after).saturating_sub(ticks(before)) as f64 / interval as f64;
            WorkerLoad { core: worker.core, busy }
        };
        let mut loads: Vec<_> = workers.iter().map(load).collect();
        reassign(&mut loads, &cores, random);
        for ((index, worker), load) in workers.iter_mut().zip(loads) {
            if load.core != worker.core {
                worker.move_to(*index, load.core, machine);
            }
        }
    }
}

impl PinnedWorker {
    fn move_to(&mut self, index: usize, core: Option<usize>, machine: &Machine) {
        let allowed = machine.allowed.iter().map(|(id, _)| *id);
        let outcome = set_affinity(self.thread, allowed.filter(|id| core.is_none_or(|core| core == *id)));
        match (outcome, core) {
            (Ok(()), Some(core)) => {
                self.core = Some(core);
                self.gauges.core.set(core as i64);
                tracing::debug!(worker = index, core, "the worker has moved to an idle core");
            }
            (Ok(()), None) => {
                self.core = None;
                self.gauges.core.clear();
                tracing::debug!(worker = index, "no core is idle, so the worker runs unpinned for now");
            }
            (Err(error), _) => tracing::debug!(worker = index, %error, "the worker cannot be moved"),
        }
    }
}

/// `core_affinity` can neither reach another thread nor allow more than one core.
fn set_affinity(thread: libc::pid_t, cores: impl Iterator<Item = usize>) -> io::Result<()> {
    // SAFETY: All zeros is an empty set. `CPU_SET` checks its index, and the kernel reads only the size that it is given.
    let result = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cores.for_each(|core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(thread, size_of::<libc::cpu_set_t>(), &set)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Reads a line such as `cpu3 user nice system idle iowait irq softirq steal`. Time that a hypervisor stole is left
/// out of `busy`, since it is no reason to prefer another core.
fn core_ticks(line: &str) -> Option<(usize, CoreTicks)> {
    let mut words = line.split_whitespace();
    let id = words.next()?.strip_prefix("cpu")?.parse().ok()?;
    let ticks: Vec<u64> = words.map_while(|word| word.parse().ok()).collect();
    let &[user, nice, system, idle, iowait, irq, softirq, steal] = ticks.first_chunk()?;
    let busy = user + nice + system + irq + softirq;
    Some((id, CoreTicks { busy, total: busy + idle + iowait + steal }))
}

/// Adds `utime` and `stime`, which are the 12th and 13th fields after the thread's name.
fn thread_ticks(stat: &str) -> u64 {
    let fields = stat.rsplit_once(')').map_or("", |(_, fields)| fields);
    fields.split_whitespace().skip(11).take(2).filter_map(|ticks| ticks.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_from_the_kernels_lines() {
        assert!(core_ticks("cpu  10 0 5 80 1 0 2 2 0 0").is_none(), "the first line sums all cores");
        let (id, ticks) = core_ticks("cpu12 10 1 5 80 1 1 2 3 7 0").unwrap();
        assert_eq!((id, ticks.busy, ticks.total), (12, 19, 103));
        assert_eq!(thread_ticks("77 (a) b) R 1 77 77 0 -1 4194304 90 0 0 0 31 11 5 6 20 0 1 0"), 42);
    }
}
