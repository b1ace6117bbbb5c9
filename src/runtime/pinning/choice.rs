//! Chooses where a worker should run, given how busy each core has been. It reads no file and no clock.

/// A pinned worker leaves its core once other threads take this fraction of it.
const CONTENDED: f64 = 0.3;

/// A core counts as idle up to this load. The gap to `CONTENDED` keeps a worker from moving to and fro.
const IDLE: f64 = 0.15;

/// One core over the last interval.
#[derive(Clone, Debug)]
pub(super) struct CoreLoad {
    pub id: usize,
    /// The name of the physical core that it is a thread of.
    pub physical: String,
    /// The fraction of the interval for which it was busy.
    pub busy: f64,
}

/// One worker over the last interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WorkerLoad {
    /// This is `None` while the worker is not pinned.
    pub core: Option<usize>,
    /// The fraction of the interval for which it ran.
    pub busy: f64,
}

/// Moves each worker whose core is contended to an idle core, or unpins it if there is none: the kernel shares busy
/// cores out better than a pin can. A worker that is not pinned takes an idle core as soon as there is one.
pub(super) fn reassign(workers: &mut [WorkerLoad], cores: &[CoreLoad], random: &mut fastrand::Rng) {
    for index in 0..workers.len() {
        let worker = workers[index];
        let own = cores.iter().find(|core| Some(core.id) == worker.core);
        if own.is_none_or(|core| core.busy - worker.busy >= CONTENDED) {
            workers[index].core = idle_core(workers, cores, random);
        }
    }
}

/// Prefers a core whose siblings are idle too. It picks among equals by chance, so that processes that leave one core
/// at the same moment do not meet again on the next.
fn idle_core(workers: &[WorkerLoad], cores: &[CoreLoad], random: &mut fastrand::Rng) -> Option<usize> {
    let is_idle = |core: &&CoreLoad| core.busy <= IDLE && workers.iter().all(|worker| worker.core != Some(core.id));
    let (idle, busy): (Vec<_>, Vec<_>) = cores.iter().partition(is_idle);
    let has_idle_siblings = |core: &&CoreLoad| busy.iter().all(|other| other.physical != core.physical);
    let whole: Vec<_> = idle.iter().copied().filter(has_idle_siblings).collect();
    random.choice(if whole.is_empty() { idle } else { whole }).map(|core| core.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the workers go on a machine with these loads, on which neighbours are siblings.
    fn after(loads: &[f64], workers: &[(Option<usize>, f64)], seed: u64) -> Vec<Option<usize>> {
        let core = |(id, &busy): (usize, &f64)| CoreLoad { id, physical: (id / 2).to_string(), busy };
        let cores: Vec<_> = loads.iter().enumerate().map(core).collect();
        let mut workers: Vec<_> = workers.iter().map(|&(core, busy)| WorkerLoad { core, busy }).collect();
        reassign(&mut workers, &cores, &mut fastrand::Rng::with_seed(seed));
        workers.iter().map(|worker| worker.core).collect()
    }

    #[test]
    fn a_worker_that_has_its_core_to_itself_stays_however_busy_it_is() {
        assert_eq!(after(&[0.0, 0.0, 0.2, 1.0], &[(Some(3), 0.95), (Some(2), 0.0)], 1), [Some(3), Some(2)]);
    }

    #[test]
    fn a_worker_leaves_a_contended_core_for_any_of_those_whose_siblings_are_idle_too() {
        let chosen = |seed| after(&[0.0, 0.1, 0.0, 0.9, 0.0, 1.0], &[(Some(5), 0.5)], seed)[0].unwrap();
        assert_eq!((0..50).map(chosen).collect::<std::collections::BTreeSet<_>>(), [0, 1].into());
    }

    #[test]
    fn two_workers_never_take_the_same_core_and_one_that_finds_none_is_unpinned() {
        assert_eq!(after(&[0.0, 0.5, 1.0, 1.0], &[(Some(3), 0.5), (Some(2), 0.0)], 1), [Some(0), None]);
    }

    #[test]
    fn an_unpinned_worker_is_pinned_again_once_a_core_is_idle() {
        assert_eq!(after(&[0.6, 0.2], &[(None, 0.5)], 1), [None]);
        assert_eq!(after(&[0.6, 0.1], &[(None, 0.5)], 1), [Some(1)]);
    }
}
