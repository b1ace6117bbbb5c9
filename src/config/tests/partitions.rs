use super::{Scratch, assert_refused, settings};
use crate::config::{PartitionSpec, Source, read_partitions_file};
use crate::partition::Start;

fn spec(topic: &str, indexes: Option<(i32, i32)>, fallback: Option<Start>) -> PartitionSpec {
    PartitionSpec { topic: topic.into(), indexes: indexes.map(|(first, last)| first..=last), fallback }
}

fn parsed(text: &str) -> Vec<PartitionSpec> {
    match settings(&[&format!("run.partitions={text}")]).run.source {
        Source::Partitions(specs) => specs,
        other => panic!("{other:?}"),
    }
}

#[test]
fn entries_name_topics_partitions_and_starts() {
    assert_eq!(
        parsed("a, b:3, c : 0 - 511, d:7@1200, e:0-3@Earliest, f@latest"),
        [
            spec("a", None, None),
            spec("b", Some((3, 3)), None),
            spec("c", Some((0, 511)), None),
            spec("d", Some((7, 7)), Some(Start::Offset(1200))),
            spec("e", Some((0, 3)), Some(Start::Earliest)),
            spec("f", None, Some(Start::Latest)),
        ]
    );
}

#[test]
fn numbers_continue_a_topic_only_within_one_item() {
    let of_a = |first, last| spec("a", Some((first, last)), None);
    assert_eq!(parsed("a:0,2,5-7,b"), [of_a(0, 0), of_a(2, 2), of_a(5, 7), spec("b", None, None)]);
    assert_eq!(parsed(r#"["a:0,1", "2024"]"#), [of_a(0, 0), of_a(1, 1), spec("2024", None, None)]);
    assert_eq!(parsed("a:0@5,1@6")[1], spec("a", Some((1, 1)), Some(Start::Offset(6))));
}

#[test]
fn a_doubtful_entry_is_refused() {
    for (text, words) in [
        ("a:0,1@5", "unclear which partitions"),
        ("a:0@5,1", "unclear which partitions"),
        ("a:7-3", "runs backwards"),
        ("a:-1", "expected a partition"),
        ("a:", "expected a partition"),
        (":3", "not a topic name"),
        ("a@-2", "expected an offset"),
        ("a@", "expected an offset"),
        ("a:0-9,b,a:9", "partition 9 of `a` is listed twice"),
        ("a:4,a", "partition 4 of `a` is listed twice"),
        ("a:0-2147483647", "from 0 to 999999"),
        ("a:0-999999,b:0", "the most is 1000000"),
        ("a,none", "stands alone"),
    ] {
        assert_refused(&[&format!("run.partitions={text}")], words);
    }
}

#[test]
fn a_file_lists_entries_by_line_or_comma() {
    let scratch = Scratch::new();
    let read = |text: &str| read_partitions_file(&scratch.write("owned", text)).unwrap();
    assert_eq!(read("\u{feff}# ours\r\na:0,2 # even\r\n\r\nb@latest, c,\r\n"), parsed("a:0,2,b@latest,c"));
    assert_eq!(read("# drained\nNone\n"), []);
}

#[test]
fn a_file_that_may_be_half_written_says_so() {
    let scratch = Scratch::new();
    let refusal = |text: &str| scratch.relative(read_partitions_file(&scratch.write("owned", text)).unwrap_err());
    for empty in ["", "\n", "# soon\n", ",\n"] {
        assert_eq!(refusal(empty), "owned: the file lists no partitions; write `none` to give them all up");
    }
    assert!(refusal("a:0-5").contains("half-written") && refusal("none").contains("half-written"));
    assert!(refusal("a:0\n\nb:x\n").starts_with("owned:3: expected a partition"));
    assert!(refusal("a:0\na:0\n").contains("listed twice"));
    assert!(read_partitions_file(&scratch.0.path().join("absent")).unwrap_err().to_string().contains("cannot read"));
}
