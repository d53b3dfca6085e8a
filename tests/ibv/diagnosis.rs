//! Each cause of an unusable port, on the stand-in. `softroce.rs` provokes those that the real stack can show.

use farside::ErrorCode::*;

use crate::jobs::Job;
use crate::stand_in::sysfs;

fn job() -> Job {
    Job::new("nothing", 2).impatient()
}

#[test]
fn a_missing_or_wrong_library_names_the_package() {
    job()
        .set("FARSIDE_IBV_LIBRARY", "/nonexistent/libibverbs.so.1")
        .fails(IbvNoLibrary, &["No such file", "libibverbs1"]);
    job().set("FARSIDE_IBV_LIBRARY", "libm.so.6").fails(IbvNoLibrary, &["ibv_get_device_list"]);
}

#[test]
fn a_kernel_without_verbs_names_the_module() {
    let options = format!("fail=ibv_get_device_list:1 errno={}", libc::ENOSYS);
    job().device(&options).fails(IbvNoKernelSupport, &["modprobe ib_uverbs"]);
}

#[test]
fn a_card_without_its_driver_is_pointed_out() {
    let card = [("bus/pci/devices/0000:3b:00.0/class", "0x020700"), ("bus/pci/devices/0000:3b:00.0/vendor", "0x15b3")];
    let (_root, option) = sysfs(&[card[0], card[1], ("class/infiniband_verbs/abi_version", "6")]);
    job().device("devices=0").device(&option).fails(IbvNoDevice, &["PCI 0000:3b:00.0", "modprobe mlx5_ib"]);
}

#[test]
fn a_device_without_its_node_is_blamed_on_the_container() {
    let (_root, option) =
        sysfs(&[("class/infiniband/mlx5_0/fw_ver", "1"), ("class/infiniband_verbs/uverbs900/ibdev", "mlx5_0")]);
    job()
        .device("devices=0")
        .device(&option)
        .fails(IbvNoDeviceNode, &["mlx5_0", "/dev/infiniband/uverbs900", "--device"]);
}

#[test]
fn a_node_that_will_not_open_is_a_matter_of_permission() {
    job().device(&format!("fail=ibv_open_device:1 errno={}", libc::EACCES)).fails(IbvPermission, &["chmod 666"]);
}

#[test]
fn a_wrong_port_name_lists_the_right_ones() {
    let ports = ["1", "2"].map(|port| (format!("class/infiniband/hca0/ports/{port}/link_layer"), "InfiniBand"));
    let (_root, option) = sysfs(&ports);
    for name in ["mlx5_0", "hca0:3", "hca0:0", "hca0,hca7"] {
        job()
            .device("ports=2")
            .device(&option)
            .set("FARSIDE_IBV_PORTS", name)
            .fails(IbvNoSuchPort, &["hca0:1  InfiniBand", "hca0:2"]);
    }
}

#[test]
fn a_port_with_no_link_fails_every_rank_and_names_those_that_have_it() {
    let job = Job::new("nothing", 4).device_of(2, "state=1").device_of(3, "state=1");
    job.fails(
        IbvPortDown,
        &["on ranks 2-3", "hca0:1  InfiniBand  DOWN  physical state Polling", "cable", "--conduit udp"],
    );
}

#[test]
fn the_port_that_is_nearest_to_working_names_the_cause() {
    job()
        .device("ports=2 state=1,2")
        .fails(IbvNoSubnetManager, &["hca0:1  InfiniBand  DOWN", "hca0:2  InfiniBand  INIT", "opensm"]);
}

#[test]
fn a_roce_port_needs_an_address() {
    job().device("roce=1 gids=0").fails(IbvNoGid, &["ip address add"]);
    job()
        .device("roce=1")
        .set("FARSIDE_IBV_GID_INDEX", "3")
        .fails(IbvNoGid, &["GID 3 is empty", "GID 4 = 198.18.1.1 (RoCE v2)"]);
}

#[test]
fn a_partition_that_the_port_is_not_in_lists_those_that_it_is() {
    job().set("FARSIDE_IBV_PKEY", "0x8007").fails(BadSetting, &["0xffff 0x8042, not 0x8007"]);
}

#[test]
fn devices_without_reliable_connections_are_unsupported() {
    for (options, phrase) in [
        ("transport=1", "iWARP"),
        ("transport=4", "its own"),
        ("rc=0", "no RC"),
        ("max_wr=4", "holds 4"),
        ("max_msg=256", "256 bytes"),
    ] {
        job().device(options).fails(IbvUnsupportedDevice, &[phrase]);
    }
}

#[test]
fn a_shared_receive_queue_that_was_asked_for_never_falls_back() {
    job().device("srq=0").set("FARSIDE_IBV_SRQ", "on").fails(IbvUnsupportedDevice, &["ibv_create_srq"]);
}

#[test]
fn init_finds_a_path_that_carries_nothing() {
    job()
        .device("deaf_to=0")
        .fails(IbvUnreachable, &["no traffic passes", "from rank 0", "hca0:1  LID 1 ", "status 12"]);
}

#[test]
fn ranks_on_different_link_layers_cannot_reach_each_other() {
    job().device_of(1, "roce=1").fails(IbvUnreachable, &["only InfiniBand on rank 0", "only Ethernet on rank 1"]);
}

#[test]
fn a_bad_pair_that_init_did_not_try_fails_at_first_use() {
    let job = Job::new("exercise", 3).unforgiving().device_of(1, "deaf_to=2");
    job.fails(IbvUnreachable, &["rank 2 (", "gets no answer over RDMA from rank 1 (", "FARSIDE_LINK_TIMEOUT"]);
}

#[test]
fn init_finds_a_path_that_drops_full_packets_and_its_fix_works() {
    job().device("wire_mtu=1500").fails(IbvPathMtu, &["packets of 4096 bytes", "FARSIDE_IBV_MTU=1024"]);
    Job::new("brief", 2).device("wire_mtu=1500").set("FARSIDE_IBV_MTU", "1024").passes();
}

#[test]
fn a_failure_in_mid_run_names_the_host_that_has_it_and_the_cause() {
    let faults = [
        ("break=1", IbvPortDown, "port hca0:1", "went down"),
        ("break=2", IbvFailed, "device hca0:1", "failed or was removed"),
        ("break=5 roce=1", IbvNoGid, "port hca0:1", "(RoCE v2) is gone from"),
    ];
    for (rank, (fault, code, what, cause)) in [0, 1].into_iter().flat_map(|rank| faults.map(|fault| (rank, fault))) {
        let job = Job::new("endless", 2).unforgiving().device(fault).device_of(rank, "break_after=400");
        job.fails(code, &[&format!("{what} of rank {rank} ("), cause]);
    }
}

#[test]
fn a_refused_request_is_the_networks_fault_only_if_its_peer_lives() {
    let job = |state| Job::new("refused", 2).unforgiving().device_of(0, "refused=77").set("PEER", state);
    job("alive").fails(IbvFailed, &["(status 10)", "on the connection to rank 1 ("]);
    job("dying").losing(1).fails(PeerLost, &["rank 1"]);
    job("stopped").losing(1).fails(PeerLost, &["rank 1 (", "neither over RDMA nor over TCP", "status 10"]);
}

#[test]
fn a_device_that_runs_out_of_queue_pairs_says_how_many_are_open() {
    let uses = Job::new("nothing", 2).passes().count(0, "ibv_create_qp");
    let fault = format!("fail=ibv_create_qp:{uses} errno={} sticky=1", libc::ENOMEM);
    Job::new("brief", 2).device_of(0, &fault).fails(IbvFailed, &["ibv_create_qp", "1 connections are open"]);
}

#[test]
fn sixty_four_ranks_with_one_fault_print_as_many_lines_as_two() {
    let lines =
        |ranks| Job::new("nothing", ranks).device("state=2").fails(IbvNoSubnetManager, &[]).printed().lines().count();
    assert_eq!(lines(64), lines(2));
}

#[test]
fn each_distinct_cause_is_printed_once() {
    let printed = Job::new("nothing", 4).device("state=1").device_of(3, "state=2").run().printed();
    let headings: Vec<_> = printed.lines().filter(|line| line.starts_with("farside: error")).collect();
    assert!(matches!(headings[..], [down, init] if down.contains("ranks 0-2") && init.contains("rank 3")), "{printed}");
}
