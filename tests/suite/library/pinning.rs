//! `run.pin=auto` keeps a worker off a core that something else is using.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;

use core_affinity::{CoreId, get_core_ids};
use pinlane::handler_fn;

use super::filled;
use crate::support::Brokers;
use crate::support::run::{Run, owning};

/// Ends the spinning thread, even if the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_worker_leaves_a_contended_core_unless_that_core_was_listed() {
    let cores = get_core_ids().unwrap();
    let [_, .., top] = cores[..] else { return eprintln!("this test needs two cores") };
    let (cluster, topic) = filled(1, 0);
    let start = |pin: &str| {
        let (report, masks) = mpsc::channel::<Vec<CoreId>>();
        let run = Run::with(owning(&cluster, &topic).set("run.workers", 1).set("run.pin", pin), move |_| {
            let report = report.clone();
            Ok(handler_fn(move |_| Ok(report.send(get_core_ids().unwrap())?)))
        });
        (run, masks)
    };
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        scope.spawn(|| {
            assert!(core_affinity::set_for_current(top));
            while !is_over.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        let (mut listed, listed_masks) = start(&top.id.to_string());
        let (mut auto, auto_masks) = start("auto");
        listed.wait_until("it is ready", |status| status.is_ready());
        auto.wait_until("it has left", |status| status.is_ready() && status.workers()[0].core() != Some(top.id));
        cluster.fill(&topic, 1);
        assert_ne!(auto_masks.recv().unwrap(), [top]);
        assert_eq!(listed_masks.recv().unwrap(), [top]);
    });
}
