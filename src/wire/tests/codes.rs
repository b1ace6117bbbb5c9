use std::fmt::Write;

use kafka_protocol::ResponseError;

use super::*;
use crate::error::ErrorKind;
use crate::wire::code::{GROUP, TABLE};

#[test]
fn codes_have_kafkas_names() {
    assert!(TABLE.is_sorted_by(|a, b| a.code.0 < b.code.0));
    for row in TABLE {
        let name = format!("{:?}", ResponseError::try_from_code(row.code.0).unwrap());
        assert_eq!(row.name.replace('_', ""), name.to_uppercase());
    }
    assert_eq!(Code(6).to_string(), "NOT_LEADER_OR_FOLLOWER (6)");
    assert_eq!(Code(9999).to_string(), "an unlisted error (9999)");
}

#[test]
fn a_rebalance_never_stops_a_commit() {
    let remedies = [22, 25, 27, 113].map(|code| remedy(Api::OffsetCommit, Code(code)));
    assert_eq!(remedies, [Remedy::Fenced, Remedy::Fenced, Remedy::Rejoin, Remedy::Retry]);
}

#[test]
fn a_remedy_depends_on_who_was_asked() {
    let on = |code| [Api::Fetch, Api::ListOffsets, Api::OffsetCommit].map(|api| remedy(api, Code(code)));
    assert_eq!(on(3), [Remedy::FindLeader, Remedy::FindLeader, Remedy::Retry]);
    assert_eq!(on(7), [Remedy::Retry, Remedy::Retry, Remedy::FindCoordinator]);
    assert_eq!(on(9999), [Remedy::Stop, Remedy::FindLeader, Remedy::Stop]);
}

#[test]
fn a_refusal_names_the_missing_acl() {
    let grants = [
        (Api::Fetch, 29, "Read on the topic"),
        (Api::Produce, 29, "Write on"),
        (Api::JoinGroup, 30, "Read on the group"),
    ];
    for (api, code, grant) in grants {
        let error = refusal(api, Code(code));
        assert_eq!(error.kind(), ErrorKind::Security);
        assert!(error.to_string().contains(grant), "{error}");
    }
}

fn words(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::Retry => "retry",
        Remedy::FindLeader => "find leader",
        Remedy::FindCoordinator => "find coordinator",
        Remedy::ResetOffset => "reset offset",
        Remedy::ResetSession => "reset session",
        Remedy::Rebootstrap => "rebootstrap",
        Remedy::Rejoin => "rejoin",
        Remedy::Fenced => "start anew",
        Remedy::Stop => "stop",
    }
}

#[test]
fn the_manual_lists_the_table() {
    let mut rows = String::new();
    for row in TABLE {
        let except = row.except.map_or(String::new(), |(apis, remedy)| {
            let names: Vec<_> = apis.iter().map(Api::to_string).collect();
            format!(
                "; on {}: {}",
                if apis == GROUP { "group requests".into() } else { names.join(", ") },
                words(remedy)
            )
        });
        let code = row.code.0;
        let name = row.name;
        let remedy = words(row.remedy);
        let kind = row.kind;
        let advice = row.advice.replace("__", "\\_\\_");
        writeln!(rows, "| {code} | `{name}` | {remedy}{except} | `{kind:?}` | {advice} |").unwrap();
    }
    let manual = include_str!("../../../docs/errors.md");
    assert!(manual.ends_with(&format!("--- |\n{rows}")), "docs/errors.md should end with:\n{rows}");
}
