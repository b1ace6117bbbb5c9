//! Times each stage by itself. Run `cargo bench` in this folder.

use criterion::{Criterion, Throughput};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for mut case in pinlane::micro::cases() {
        let mut group = criterion.benchmark_group(case.stage);
        group.throughput(Throughput::Elements(case.items));
        group.bench_function(case.name, |bencher| bencher.iter(&mut case.run));
    }
    criterion.final_summary();
}
