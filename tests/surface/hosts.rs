//! Where host files put ranks.

use crate::common::run;
use crate::facts::hold;
use crate::farside;

const FILES: &[&[u8]] = &[
    b"a slots=2\nb slots=1\n",
    b"a slots=2 max_slots=8\nb max-slots=2",
    b"a cpu=2\nb count=2\nc 2\nd:2 slots=2\n",
    b"a:2 binding=user:0,1 ifhn=a-ib\nb:1",
    b"a\nb\nc\n",
    b"a\na\nb\na\nb\nA\n",
    b"a slots=2\nb slots=1\na\n",
    b"a:2, b:1",
    b"\xef\xbb\xbf# ours\r\n\r\n\ta\tSLOTS = 2  # f\xfcr uns\r\n\xef\xbb\xbfb slots= 1#old",
    b"a : 2\rb\xc2\xa01\r",
    b"me@a:2\nb user=you\nc username=you\nme@corp.example@d",
    b"a.one\na.two\na\nunder_score\n",
    b"10.0.0.1:2\n10.0.1.[1-2]",
    b"fd00::1:4\n[fd00::1]:2\n[fd00::2]\nfd00:: slots=2\nme@fe80::1%eth0",
    b"b04-[09-10]:2\nnodeA,nodeB[001,003]\nrack[0-1]_blade[0-1]\nn[9-10, 099-100]-ib slots=1",
];

#[test]
fn host_files_keep_their_placement() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let fact = |text: &[u8], options: &str| {
        std::fs::write(&file, text).unwrap();
        let outcome = run(farside(&format!("run --dry-run {options} --hostfile")).arg(file.path()));
        let hosts = Vec::from_iter(outcome.stdout.lines().filter_map(|line| line.split(' ').nth(1))).join(" ");
        format!("\"{}\" with [{options}] exits with {} and places [{hosts}]", text.escape_ascii(), outcome.status)
    };
    let cases =
        FILES.iter().flat_map(|text| ["", "-n 2", "--ppn 2", "-n 9 --oversubscribe"].map(|options| (text, options)));
    hold("host_files", cases.map(|(text, options)| fact(text, options)).collect());
}
