//! Reports on jobs that are too large, or too odd, to start.

use super::*;

const MINUTE: Duration = Duration::from_secs(63);

fn call(kind: &str, sequence: u32, site: &str) -> CollectiveCall {
    CollectiveCall {
        team: None,
        team_site: None,
        sequence,
        kind: kind.into(),
        root: None,
        bytes: 0,
        site: Some(site.into()),
    }
}

fn running(status: Status) -> Finding {
    let status = Some(Status { stage: Stage::Running, ..status });
    Finding { place: Some(("node02".into(), 4121)), presence: Presence::Running, status }
}

fn waiting(subject: Subject) -> Finding {
    let calls = if let Subject::Collective(call, _) = &subject { vec![call.clone()] } else { vec![] };
    let site = calls.first().and_then(|call| call.site.clone());
    let waits = vec![Wait { subject, site, lasted: MINUTE, network: None, quiet: Duration::ZERO }];
    running(Status { waits, calls, ..Status::default() })
}

fn computing(after: CollectiveCall) -> Finding {
    running(Status { calls: vec![after], lasted: MINUTE, ..Status::default() })
}

fn lines(findings: &[Finding]) -> Vec<String> {
    Report::new(findings, Duration::from_secs(1)).lines().cloned().collect()
}

#[test]
fn the_late_rank_is_named_first_and_the_others_share_a_row() {
    let mut findings =
        vec![waiting(Subject::Collective(call("barrier", 17, "src/solver.rs:88"), Members::new((0..8).collect()))); 8];
    findings[5] = computing(call("barrier", 16, "src/halo.rs:31"));
    let expected = [
        "barrier 17 has waited 63 s for rank 5",
        "ranks 0-4,6-7  barrier 17 at src/solver.rs:88",
        "rank 5         node02 pid 4121: outside farside for 63 s, since barrier 16 at src/halo.rs:31",
    ];
    assert_eq!(lines(&findings), expected);
}

#[test]
fn a_rank_that_disagrees_is_named_and_other_teams_are_not() {
    let broadcast =
        |root| CollectiveCall { team: Some((3, 0)), root: Some(root), bytes: 8, ..call("broadcast", 0, "a.rs:1") };
    let member = |root| waiting(Subject::Collective(broadcast(root), Members::new(vec![6, 0, 4, 2])));
    let mut findings = vec![computing(call("barrier", 1, "a.rs:2")); 7];
    (findings[0], findings[2], findings[4]) = (member(1), member(0), member(0));
    // Its sequence is about to wrap.
    findings[6] = computing(CollectiveCall { sequence: u32::MAX, ..broadcast(0) });
    let expected = "broadcast 0 of rank 0's team number 3 has waited 63 s for rank 6; rank 0 called broadcast of 8 bytes with root 1, \
                    but ranks 2,4 called broadcast of 8 bytes with root 0";
    assert_eq!(lines(&findings)[0], expected);
}

#[test]
fn a_cause_comes_before_its_effects() {
    let barrier = waiting(Subject::Collective(call("barrier", 4, "a.rs:1"), Members::new((0..3).collect())));
    let holder = running(Status { locks: vec![Holding { home: 0, offset: 64, site: None }], ..Status::default() });
    let lines = lines(&[barrier, waiting(Subject::Lock(0, 64)), holder]);
    assert_eq!(lines[0], "rank 1 has waited 63 s for the lock at offset 64 of rank 0, held by rank 2");
    assert!(
        lines[1].starts_with("barrier 4 has waited 63 s for rank 2, and for rank 1, which is waiting for the lock")
    );
}

#[test]
fn a_report_on_many_ranks_that_all_differ_is_short_and_shows_the_stopped_one() {
    let size = 20_000;
    let next = |rank: usize| waiting(Subject::Peer("a reply from".into(), (rank + 1) % size));
    let mut findings: Vec<Finding> = (0..size).map(next).collect();
    findings[12_345].presence = Presence::Stopped(MINUTE);
    let lines = lines(&findings);
    assert_eq!(lines[0], "rank 12344 has waited 63 s for a reply from rank 12345, which is stopped");
    assert!(lines.len() < 50 && lines.iter().any(|line| line.contains("stopped for about 63 s")), "{lines:#?}");
}

#[test]
fn members_keep_any_set_of_ranks() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let ranks: Vec<usize> = (0..40).filter(|_| random.bool()).collect();
        assert_eq!(Members::new(ranks.clone()).iter().collect::<Vec<_>>(), ranks);
    }
    assert_eq!(Members::new((5..5000).step_by(7).collect()).0.len(), 1);
}
