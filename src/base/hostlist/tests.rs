//! Each form of host list, and where its ranks go.

use proptest::prelude::*;

use super::allocation::allocation;
use super::checks::check_host_list;
use super::*;

fn file(text: &str) -> Result<HostList> {
    HostList::from_lines(text, "f".into())
}

/// Such as "a:4 me@b:1".
fn slots(list: &HostList) -> String {
    let user = |host: &ListedHost| host.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
    list.hosts.iter().map(|host| format!("{}{}:{}", user(host), host.name, host.slots)).collect::<Vec<_>>().join(" ")
}

fn allocated(variables: &[(&str, &str)]) -> Result<String> {
    let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
    Ok(allocation(&variable)?.as_ref().map(slots).unwrap_or_default())
}

#[test]
fn every_launchers_file_and_every_way_to_save_it_mean_the_same() {
    for text in [
        "a slots=4\nb slots=2\n",
        "a slots=4 max_slots=8\nb max-slots=2",
        "a:4 binding=user:0,1 ifhn=a-ib\nb:2",
        "a\na\nb\na\nb\nA\n",
        "a slots=3\nb slots=2\na\n",
        "\u{feff}# ours\r\n\r\n\ta\tSLOTS = 4  # new\r\n\u{feff}b slots= 2#old",
        "a : 4\rb\u{a0}2\r",
        "a:4, b:2",
        "a cpu=4\nb:2 slots=2",
        "a 4 all.q@a UNDEFINED\nb 2 all.q@b.cluster <NULL>\n",
        "a 3 long.q@a 0,0:0,1:1,0\nb 2 b.q UNDEFINED\na 1 short.q@A\n",
    ] {
        assert_eq!(slots(&file(text).unwrap()), "a:4 b:2", "{text:?}");
    }
}

#[test]
fn users_addresses_and_domains_are_kept() {
    for (text, expected) in [
        ("me@a:2\nb user=you\nme@corp.example@c", "me@a:2 you@b:1 me@corp.example@c:1"),
        ("10.0.0.1:2\n10.0.1.[1-2]", "10.0.0.1:2 10.0.1.1:1 10.0.1.2:1"),
        ("fd00::1:4\n[fd00::1]:4\n[::1]\nfd00:: slots=2", "fd00::1:4:1 fd00::1:4 ::1:1 fd00:::2"),
        ("me@fe80::1%eth0 slots=2", "me@fe80::1%eth0:2"),
        ("a.one\na.two\na", "a.one:1 a.two:1 a:1"),
    ] {
        assert_eq!(slots(&file(text).unwrap()), expected, "{text:?}");
    }
}

#[test]
fn slurm_patterns_expand_in_order_with_their_padding() {
    for (text, expected) in [
        ("b04-[09-10]", "b04-09 b04-10"),
        ("nodeA,nodeB[001,003],nodeC", "nodeA nodeB001 nodeB003 nodeC"),
        ("rack[0-1]_blade[0-1]", "rack0_blade0 rack0_blade1 rack1_blade0 rack1_blade1"),
        ("n[9-10, 099-100]-ib x,", "n9-ib n10-ib n099-ib n100-ib x"),
    ] {
        assert_eq!(slots(&HostList::from_list(text, "list").unwrap()).replace(":1", ""), expected);
    }
}

#[test]
fn what_is_ambiguous_or_no_name_is_refused_with_its_line_and_cause() {
    for (line, cause) in [
        ("a b", "give each host a line"),
        ("a 2 me@b", "give each host a line"),
        ("a 2 b 2", "give each host a line"),
        ("a,b slots=2", "not clear which host"),
        ("a:2 slots=4", "two different counts"),
        ("a slots=4 max_slots=2", "more than max_slots"),
        ("a slot=4", "is none of"),
        ("a binding= slots=4", "is none of"),
        ("a slots=0", "from 1 to"),
        ("a slots=-1", "from 1 to"),
        ("a slots=", "from 1 to"),
        ("a:99999999999999999999", "from 1 to"),
        ("a:22:4", "is not HOST:COUNT"),
        ("fd00::1 :4", "follows a host"),
        ("me@first", "different user"),
        ("4", "only a number"),
        (":4", "name is missing"),
        ("n[3-1]", "backwards"),
        ("n[1-010]", "padded differently"),
        ("n[01-9]", "padded differently"),
        ("n[1-", "not closed"),
        ("n[a-c]", "numbers and ranges"),
        ("-v", "starts with '-'"),
        ("-v@a", "not a user name"),
        ("a user=-v", "not a user name"),
        ("a;b", "contains ';'"),
        ("$HOST", "contains '$'"),
        ("fe80::1%$x", "is not HOST:COUNT"),
        (&"a".repeat(254), "longer than"),
        ("n[1-1000000]", "more than a million"),
        ("n[0-18446744073709551615][0-99999999999]", "more than a million"),
    ] {
        let error = file(&format!("first\r\n\r\n{line}\r\n")).unwrap_err().to_string();
        assert!(error.starts_with("BAD_HOST_LIST: f, line 3: ") && error.contains(cause), "{line}: {error}");
    }
    assert_eq!(file("# none\n").unwrap_err().to_string(), "BAD_HOST_LIST: f: it names no host");
}

#[test]
fn each_batch_system_names_its_hosts() {
    let nodes = ("SLURM_JOB_NODELIST", "n[1-3]");
    let (tasks, cpus) = (("SLURM_TASKS_PER_NODE", "8(x2),4"), ("SLURM_JOB_CPUS_PER_NODE", "16(x3)"));
    assert_eq!(allocated(&[nodes, tasks, cpus]).unwrap(), "n1:8 n2:8 n3:4");
    assert_eq!(allocated(&[nodes, tasks, cpus, ("SLURM_STEP_NODELIST", "n1")]).unwrap(), "n1:16 n2:16 n3:16");
    assert_eq!(allocated(&[("LSB_MCPU_HOSTS", "a 4 b 2 ")]).unwrap(), "a:4 b:2");
    let listing = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&listing, "a\na\nb\n").unwrap();
    for name in ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"] {
        assert_eq!(allocated(&[(name, listing.path().to_str().unwrap())]).unwrap(), "a:2 b:1");
        assert!(allocated(&[(name, "/nonexistent")]).unwrap_err().diagnosis().contains(name));
    }
    assert_eq!(allocated(&[]).unwrap(), "");
    for counts in ["8(x2)", "8(x9999999)", "8,8,x"] {
        assert!(allocated(&[nodes, (tasks.0, counts)]).unwrap_err().to_string().contains(tasks.0));
    }
    assert!(allocated(&[("LSB_MCPU_HOSTS", "a 4 b")]).unwrap_err().to_string().contains("\"b\" has no count"));
}

#[test]
fn the_shell_of_salloc_has_the_allocations_tasks() {
    let shell = [
        ("SLURM_JOB_NODELIST", "n[1-2]"),
        ("SLURM_JOB_CPUS_PER_NODE", "8,4"),
        ("SLURM_STEP_NODELIST", "n1"),
        ("SLURM_STEP_ID", "4294967290"),
    ];
    let with_tasks = |tasks| allocated(&[&shell[..], &[("SLURM_TASKS_PER_NODE", tasks)]].concat()).unwrap();
    assert_eq!([with_tasks("2,1"), with_tasks("1")], ["n1:2 n2:1", "n1:8 n2:4"]);
}

#[test]
fn a_heterogeneous_job_has_all_its_groups_and_a_task_those_of_its_step() {
    let job = [
        ("SLURM_HET_SIZE", "2"),
        ("SLURM_JOB_NODELIST_HET_GROUP_0", "z"),
        ("SLURM_TASKS_PER_NODE_HET_GROUP_0", "2"),
        ("SLURM_JOB_NODELIST_HET_GROUP_1", "n[1-2],z"),
        ("SLURM_TASKS_PER_NODE_HET_GROUP_1", "3(x2),1"),
    ];
    let script = [&job[..], &[("SLURM_JOB_NODELIST", "z"), ("SLURM_TASKS_PER_NODE", "2")]].concat();
    assert_eq!([allocated(&job).unwrap(), allocated(&script).unwrap()], ["z:3 n1:3 n2:3"; 2]);
    let task = [&script[..], &[("SLURM_STEP_NODELIST", "z"), ("SLURM_JOB_CPUS_PER_NODE", "4")]].concat();
    assert_eq!(allocated(&task).unwrap(), "z:4");
}

#[test]
fn hosts_are_filled_in_order_or_evenly_where_there_are_no_counts() {
    let place = |text, ranks, per_host, oversubscribe| {
        file(text)
            .unwrap()
            .place(Demand { ranks, per_host, oversubscribe, hosts: None })
            .map_err(|error| error.to_string())
    };
    assert_eq!(place("a:4\nb:4\nc", Some(6), None, false), Ok(vec![4, 2, 0]));
    assert_eq!(place("a:4\nb:4\nc", None, None, false), Ok(vec![4, 4, 1]));
    assert_eq!(place("a:4\nb:1\nc", Some(5), Some(2), false), Ok(vec![2, 2, 1]));
    assert_eq!(place("a\nb\nc", Some(8), None, false), Ok(vec![3, 3, 2]));
    assert_eq!(place("a\nb\nc", Some(2), None, false), Ok(vec![1, 1, 0]));
    assert_eq!(place("a slots=1 max_slots=2\nb:2\nc:1", Some(10), None, true), Ok(vec![2, 5, 3]));
    assert_eq!(
        place("a\na\nb", Some(4), None, false).unwrap_err(),
        "NOT_ENOUGH_SLOTS: 4 ranks do not fit f, which has room for 3 (a:2, b:1)"
    );
    assert!(place("a\nb", Some(5), Some(2), false).unwrap_err().contains("room for 4 at 2 a host"));
    assert!(place("a max_slots=2", Some(3), None, true).unwrap_err().contains("within max_slots"));
    assert!(place("a[1-2]:16777216", None, None, false).unwrap_err().contains("at most"));
}

proptest! {
    #[test]
    fn no_text_breaks_a_rule(text in r"(a|n1|-|\[|\]|[0-9]|,|:|::|@|%|=| |\n|\r|#|slots=|max_slots=|\(x|\[1-3\]|.){0,14}") {
        check_host_list(text.as_bytes());
    }

    #[test]
    fn hosts_and_counts_survive_any_spelling(
        hosts in prop::collection::vec(("[a-z][a-z0-9.-]{0,9}", 1..99u64, 0..4usize), 1..8),
        gap in "[ \t]{1,3}",
        end in "([ \t]*(#[ -~]{0,9})?(\n|\r\n|\r)){1,2}",
    ) {
        let (mut text, mut expected) = (String::new(), vec![]);
        for (index, (stem, count, form)) in hosts.iter().enumerate() {
            let name = format!("{stem}_{index}");
            text += &match form {
                0 => format!("{name}:{count}{end}"),
                1 => format!("{gap}{name}{gap}slots={count}{end}"),
                2 => format!("{name}{gap}Max-Slots{gap}={gap}{count}{end}"),
                _ => format!("{name}{end}").repeat(*count as usize),
            };
            expected.push(format!("{name}:{count}"));
        }
        prop_assert_eq!(slots(&file(text.trim_end()).unwrap()), expected.join(" "));
    }
}
