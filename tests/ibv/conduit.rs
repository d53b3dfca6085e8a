//! The conduit on devices that Soft-RoCE cannot play. The stand-in aborts a rank that breaks a rule of verbs.

use crate::jobs::{Ended, Job};
use crate::stand_in::sysfs;

#[test]
fn infiniband_is_addressed_by_lid_alone() {
    let ended = Job::new("exercise", 3).passes();
    assert_eq!(ended.count(0, "global"), 0);
    assert!(ended.count(0, "ibv_post_srq_recv") > 100 && ended.count(0, "ibv_post_recv") < 100);
}

#[test]
fn a_route_header_is_sent_when_either_port_requires_one() {
    assert_eq!(Job::new("brief", 2).device_of(1, "grh=1").passes().count(0, "global"), 1);
}

#[test]
fn each_rank_finds_its_own_roce_v2_address_among_holes() {
    let ended = Job::new("brief", 3).device("roce=1").passes();
    assert_eq!([0, 1, 2].map(|rank| ended.count(rank, "gid_index")), [4, 5, 6]);
}

#[test]
fn path_settings_reach_the_queue_pair() {
    let settings = [
        ("GID_INDEX", "2", "gid_index", 2),
        ("MTU", "1024", "mtu", 3),
        ("SERVICE_LEVEL", "5", "service_level", 5),
        ("TRAFFIC_CLASS", "106", "traffic_class", 106),
        ("PKEY", "0x42", "pkey", 0x8042),
        ("TIMEOUT", "20", "timeout", 20),
        ("RETRIES", "3", "retries", 3),
    ];
    let job = Job::new("brief", 2).device("roce=1");
    let ended =
        settings.iter().fold(job, |job, (name, value, ..)| job.set(&format!("FARSIDE_IBV_{name}"), value)).passes();
    for (_, _, attribute, expected) in settings {
        assert_eq!(ended.count(1, attribute), expected, "{attribute}");
    }
}

#[test]
fn unlike_devices_and_settings_meet_at_the_lesser_limits() {
    let job = Job::new("exercise", 3).device_of(1, "mtu=2 reads=1 max_msg=5000 max_mr=65536");
    job.set_on(2, "FARSIDE_IBV_MESSAGE_SIZE", "2K").set_on(2, "FARSIDE_IBV_CREDITS", "1").passes();
}

#[test]
fn a_device_with_no_inline_sends_works() {
    assert_eq!(Job::new("exercise", 2).device("inline=0").passes().count(0, "inline"), 0);
}

#[test]
fn only_the_inline_size_that_comes_back_is_used() {
    assert_eq!(Job::new("brief", 2).device("inline=1024 granted=0").passes().count(0, "inline"), 0);
    assert!(Job::new("exercise", 2).device("inline=1024 granted=32").passes().count(0, "inline") > 10);
}

#[test]
fn inline_requests_that_do_not_work_at_init_are_not_used() {
    let ended = Job::new("exercise", 2).device("inline_fault=1").set("FARSIDE_LOG", "info").passes();
    assert!(ended.count(0, "inline") == 1 && ended.printed().contains("has no inline requests: other data came back"));
}

#[test]
fn roce_takes_the_traffic_class_that_the_site_has_set() {
    let class = |device: &str, files: &[(&str, &str)]| {
        let (_root, option) = sysfs(files);
        Job::new("brief", 2).device(device).device(&option).passes().count(0, "traffic_class")
    };
    let of_device = ("class/infiniband/hca0/tc/1/traffic_class", "Global tclass=162\n");
    let of_rdma_cm = ("kernel/config/rdma_cm/hca0/ports/1/default_roce_tos", "136\n");
    assert_eq!([class("roce=1", &[of_device, of_rdma_cm]), class("roce=1", &[of_rdma_cm])], [162, 136]);
    assert_eq!([class("roce=1", &[]), class("grh=1", &[of_device])], [0, 0]);
    let (_root, option) = sysfs(&[of_device]);
    let given = Job::new("brief", 2).device("roce=1").device(&option).set("FARSIDE_IBV_TRAFFIC_CLASS", "0");
    assert_eq!(given.passes().count(0, "traffic_class"), 0);
}

#[test]
fn a_rank_takes_the_completion_vector_of_its_cpu_or_the_one_that_is_set() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let last = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let mut only = rustix::thread::CpuSet::new();
    only.set(last);
    // The ranks inherit this thread's affinity.
    rustix::thread::sched_setaffinity(None, &only).unwrap();
    let ended = Job::new("nothing", 2).device("vectors=63").set_on(1, "FARSIDE_IBV_COMPLETION_VECTOR", "68").passes();
    assert_eq!([0, 1].map(|rank| ended.count(rank, "vector")), [last as u64 % 63, 5]);
}

#[test]
fn tiny_queues_and_message_limits_work() {
    Job::new("exercise", 3).device("max_wr=6 max_cqe=12 max_srq_wr=7 max_msg=1024 max_mr=65536").passes();
    let job = Job::new("exercise", 3).set("FARSIDE_IBV_SEND_DEPTH", "2").set("FARSIDE_IBV_BOUNCE_BUFFERS", "1");
    job.set("FARSIDE_IBV_FENCE_PUTS", "on").set("FARSIDE_IBV_SPARE_BUFFERS", "0").passes();
}

#[test]
fn queues_shrink_on_a_device_that_overstates_its_limits() {
    Job::new("brief", 2).device("real_wr=20").passes();
}

#[test]
fn ranks_with_and_without_a_shared_receive_queue_work_together() {
    let job = Job::new("exercise", 3).set_on(0, "FARSIDE_IBV_SRQ", "on").set_on(1, "FARSIDE_IBV_SRQ", "off");
    let ended = job.device_of(2, "srq=0").passes();
    assert_eq!([0, 1, 2].map(|rank| ended.count(rank, "ibv_post_srq_recv") > 0), [true, false, false]);
}

#[test]
fn a_flood_never_finds_the_receiver_not_ready() {
    for (shared, spare) in [("on", "1024"), ("off", "1024"), ("on", "9")] {
        let ended =
            Job::new("flood", 4).set("FARSIDE_IBV_SRQ", shared).set("FARSIDE_IBV_SPARE_BUFFERS", spare).passes();
        assert_eq!(ended.count(0, "not_ready"), 0);
    }
}

#[test]
fn a_limited_default_partition_is_passed_over() {
    assert_eq!(Job::new("brief", 2).device("first_pkey=0x7fff").passes().count(0, "pkey"), 0x8042);
}

#[test]
fn one_lost_address_request_does_not_fail_a_connection() {
    // The first two changes of state bind init's probes, and the third connects one.
    Job::new("brief", 2).device_of(0, &format!("fail=ibv_modify_qp:3 errno={}", libc::ETIMEDOUT)).passes();
}

#[test]
fn a_connection_forms_while_its_target_computes() {
    let directory = tempfile::tempdir().unwrap();
    Job::new("busy-target", 8).set("DONE_FILE", directory.path().join("done").to_str().unwrap()).passes();
}

#[test]
fn a_small_put_is_one_inline_request_and_allocates_nothing() {
    let ended = Job::new("small-puts", 2).passes();
    assert_eq!(besides_init(&ended, ["writes", "reads"]), [1000, 0]);
    assert!(ended.count(0, "inline") >= 1000 && ended.count(0, "sends") < 30);
}

#[test]
fn fenced_puts_are_each_followed_by_a_read() {
    let ended = Job::new("small-puts", 2).set("FARSIDE_IBV_FENCE_PUTS", "on").passes();
    // A few more follow finalize's messages.
    assert!((990..1010).contains(&besides_init(&ended, ["reads"])[0]));
}

/// How many more of these rank 0 has than rank 1, which only took part in init and in barriers.
fn besides_init<const N: usize>(ended: &Ended, names: [&str; N]) -> [u64; N] {
    names.map(|name| ended.count(0, name).abs_diff(ended.count(1, name)))
}

#[test]
fn a_stream_of_puts_is_posted_and_signalled_in_batches() {
    let ended = Job::new("put-stream", 2).passes();
    assert_eq!(ended.count(0, "signalled"), ended.count(0, "ibv_post_send"));
    assert!(ended.count(0, "signalled") < ended.count(0, "writes") / 2, "{}", ended.count(0, "signalled"));
}

#[test]
fn a_large_transfer_is_one_request_on_the_callers_own_memory() {
    let ended = Job::new("large-transfers", 2).set("FARSIDE_IBV_SPARE_BUFFERS", "0").passes();
    // Only the 20 transfers on the heap register anything.
    assert_eq!(besides_init(&ended, ["writes", "reads", "ibv_reg_mr"]), [20; 3]);
}

#[test]
fn a_large_transfer_registers_nothing_where_the_device_pages_on_demand() {
    let job = |device| Job::new("large-transfers", 2).device(device);
    assert_eq!(besides_init(&job("paging=1").passes(), ["writes", "reads", "ibv_reg_mr"]), [20, 20, 0]);
    for other in [job("paging=2"), job("paging=1").set("FARSIDE_IBV_ON_DEMAND_PAGING", "off")] {
        assert_eq!(besides_init(&other.passes(), ["ibv_reg_mr"]), [20]);
    }
}

#[test]
fn paging_is_used_over_xrc_only_if_it_works_there() {
    let registrations = |device, xrc| {
        let ended = Job::new("large-transfers", 2).device("xrc=1").device(device).set("FARSIDE_IBV_XRC", xrc).passes();
        besides_init(&ended, ["ibv_reg_mr"])[0]
    };
    assert_eq!(registrations("paging=3", "on"), 20);
    assert_eq!([registrations("paging=1", "on"), registrations("paging=3", "off")], [0, 0]);
}

#[test]
fn a_large_transfer_is_bounced_when_its_memory_cannot_be_registered() {
    let first = Job::new("large-transfers", 2).passes().count(0, "ibv_reg_mr") - 19;
    let ended = Job::new("large-transfers", 2).device_of(0, &format!("fail=ibv_reg_mr:{first} sticky=1")).passes();
    assert!(ended.count(0, "writes") > 700);
}

#[test]
fn a_source_that_is_mapped_again_sends_its_new_contents() {
    Job::new("remap", 2).passes();
    assert!(Job::new("remap", 2).device("paging=1").passes().count(0, "paged") > 100);
}

#[test]
fn fork_is_safe_on_a_kernel_that_hides_registered_pages() {
    assert_eq!(Job::new("fork", 2).device("old_kernel=1").passes().count(0, "ibv_fork_init"), 1);
}

#[test]
fn it_is_no_fault_that_another_library_registered_memory_first() {
    Job::new("brief", 2).device("old_kernel=1 fail=ibv_fork_init:1").passes();
}

#[test]
fn finalize_frees_everything_and_init_works_again() {
    Job::new("restart", 2).passes();
}

/// `Job::run` checks for hangs and leaks. A fault may be absorbed, as by bouncing or a smaller queue.
#[test]
fn each_verbs_call_can_fail_without_a_leak_or_a_hang() {
    let job = || Job::new("brief", 2).unforgiving().set("FARSIDE_IBV_PKEY", "0x42").device("inline=256");
    let (clean, own_queues) = (job().passes(), job().device("srq=0").passes());
    let mut calls: Vec<_> =
        clean.counts(0).filter(|(name, _)| name.starts_with("ibv_")).map(|call| (call, "")).collect();
    calls.push((("ibv_post_recv", own_queues.count(0, "ibv_post_recv")), "srq=0"));
    assert!(calls.len() >= 25, "{calls:?}");
    for ((call, uses), device) in calls {
        let releases = ["destroy", "dereg", "dealloc", "close"].iter().any(|verb| call.contains(verb));
        let mut errors = 0;
        // The early uses are init's, and the late ones the job's.
        let turns = (1..=uses.min(40)).step_by(uses.min(40).div_ceil(8) as usize).take(if releases { 1 } else { 8 });
        for (index, turn) in turns.enumerate() {
            let ended = job().device_of(0, &format!("{device} fail={call}:{turn} sticky={}", 1 - index % 2)).run();
            // Rank 1 may see only that rank 0, whose own call returned the error, has gone.
            let outcome = ended.outcomes().next().unwrap();
            assert!(outcome == "ok" || outcome.starts_with("IBV_"), "{call} failing at use {turn}: {outcome}");
            errors += usize::from(outcome != "ok");
        }
        let optional = releases || ["ibv_create_srq", "ibv_query_qp"].contains(&call);
        let may_be_either = call.ends_with("_event") || call == "ibv_post_srq_recv";
        assert!(optional == (errors == 0) || may_be_either, "{call}: {errors} errors");
    }
}
