//! What a process holds of the machine, and whether that grows.

use std::fs;

/// A measure's median may rise by this much, because caches fill once and a member may read from one broker or three.
const MEASURES: [(&str, u64); 3] = [("KiB of private memory", 2048), ("threads", 2), ("descriptors", 16)];

#[derive(Default)]
pub struct Usage(Vec<[u64; 3]>);

impl Usage {
    pub fn sample(&mut self, pid: u32) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
        };
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        self.0.push([field("RssAnon:"), field("Threads:"), descriptors]);
    }

    /// Prints each measure by thirds of the run, and returns those that grew from the first to the last.
    pub fn growth(&self) -> Vec<String> {
        let grown = MEASURES.iter().enumerate().filter_map(|(at, (name, slack))| {
            let values: Vec<_> = self.0.iter().map(|sample| sample[at]).collect();
            let medians = [0, 1, 2].map(|third| {
                let mut part = values[third * values.len() / 3..(third + 1) * values.len() / 3].to_vec();
                part.sort_unstable();
                part[part.len() / 2]
            });
            println!("  {name}: medians {medians:?}, peak {}", values.iter().max().unwrap());
            (medians[2] > medians[0] + slack).then(|| format!("growth: {name} went {medians:?}"))
        });
        grown.collect()
    }
}

#[test]
fn a_leak_is_told_from_a_spike() {
    let usage = |descriptors: fn(u64) -> u64| Usage((0..30).map(|at| [5000, 9, descriptors(at)]).collect());
    assert_eq!(usage(|at| 20 + at).growth().len(), 1);
    assert_eq!(usage(|at| if at == 28 { 90 } else { 20 }).growth().len(), 0);
}
