//! Runs one plan, and judges how the job ended.

use std::ffi::OsString;
use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::common::{self, Running, is_alive, process_status};
use crate::plan::{Fault, Phase, Plan, slowness};

pub const MISSED: &str = "came too late";
const EARLY: &str = "a timeout ended the job before its fault";
/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Verdict {
    pub ending: &'static str,
    /// From a rank's death until the last `PEER_LOST`.
    pub noticed: Duration,
}

struct Trial<'a> {
    plan: &'a Plan,
    folder: TempDir,
    /// Multiplies the timeouts that end the job.
    leeway: u32,
}

/// On a loaded machine a timeout can end the job before its fault does. A real hang would do so with long ones too.
pub fn run(plan: &Plan, program: &[OsString]) -> Result<Verdict, String> {
    match attempt(plan, program, 1) {
        Err(complaint) if complaint.starts_with(EARLY) => attempt(plan, program, 8),
        outcome => outcome,
    }
}

fn attempt(plan: &Plan, program: &[OsString], leeway: u32) -> Result<Verdict, String> {
    let trial = Trial { plan, folder: tempfile::tempdir().unwrap(), leeway };
    fs::write(trial.folder.path().join("completed"), [0; 4096]).unwrap();
    let verdict = trial.watch(trial.start(program)).and_then(|statuses| trial.judge(&statuses));
    verdict.map_err(|complaint| format!("{complaint}\n{}", trial.read("stderr").unwrap_or_default()))
}

impl Trial<'_> {
    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.path().join(name)).ok()
    }

    fn pid(&self, rank: usize) -> Option<Pid> {
        Pid::from_raw(self.read(&format!("pid{rank}"))?.parse().ok()?)
    }

    fn start(&self, program: &[OsString]) -> Vec<Running> {
        let (plan, name) = (self.plan, self.folder.path().display().to_string());
        let start = |command: &mut Command| {
            command.env("FARSIDE_TEST_FOLDER", &name).env("FARSIDE_TEST_SEED", plan.seed.to_string());
            command.envs(
                std::env::vars()
                    .filter(|(name, _)| name.starts_with("FARSIDE_TEST_") || name.starts_with("FARSIDE_IBV_")),
            );
            command.env("FARSIDE_CONDUIT", &plan.conduit);
            match plan.neighbours {
                1 => command.env("FARSIDE_SHARED_MEMORY", "off"),
                neighbours => command.env("FARSIDE_NEIGHBOURHOOD_SIZE", neighbours.to_string()),
            };
            // A rank that never arrives is known only by a timeout.
            if plan.phase == Phase::Init && plan.fault != Fault::Pause {
                command.env("FARSIDE_JOIN_TIMEOUT", (3 * slowness() * self.leeway).to_string());
            }
            if plan.fault == Fault::Stop {
                command.env("FARSIDE_STALL_ABORT", ((2 + slowness() / 2) * self.leeway).to_string());
            }
            let log = File::options().create(true).append(true).open(self.folder.path().join("stderr")).unwrap();
            common::start(command.stdout(std::process::Stdio::null()).stderr(log))
        };
        if plan.has_launcher {
            return vec![start(common::farside(&format!("run -n {} --", plan.size)).args(program))];
        }
        let rank = |rank: usize| {
            let mut command = common::command(&program[0]);
            command
                .args(&program[1..])
                .env("FARSIDE_RANK", rank.to_string())
                .env("FARSIDE_SIZE", plan.size.to_string());
            start(command.env("FARSIDE_ROOT", format!("@{name}")).env("FARSIDE_JOB_KEY", &name))
        };
        (0..plan.size).map(rank).collect()
    }

    /// Waits for the end, and lets a stopped victim go on when it should.
    fn watch(&self, mut processes: Vec<Running>) -> Result<Vec<i32>, String> {
        let (plan, deadline) = (self.plan, Instant::now() + PATIENCE * slowness());
        let has_gone = |rank| self.pid(rank).is_some_and(|pid| !is_alive(pid));
        while !processes.iter_mut().all(Running::has_ended) {
            if Instant::now() > deadline {
                let pid = (0..plan.size).filter_map(|rank| self.pid(rank)).find(|&pid| is_alive(pid));
                let asked =
                    pid.and_then(|pid| common::farside(&format!("where {} --stacks", pid.as_raw_pid())).output().ok());
                return Err(format!(
                    "the job hangs\n{}",
                    String::from_utf8_lossy(&asked.map(|it| it.stdout).unwrap_or_default())
                ));
            }
            std::thread::sleep(Duration::from_millis(10) * slowness());
            let is_stopped = |&pid: &Pid| process_status(pid, "State").is_some_and(|state| state.starts_with('T'));
            let Some(victim) = self.pid(plan.victim).filter(is_stopped) else { continue };
            // Before the job has formed and after its last step, the others know nothing of the victim's process.
            let is_done = |rank| self.read(&format!("outcome{rank}")).is_some_and(|text| text.ends_with(" ok"));
            let is_unaware =
                |rank| has_gone(rank) && (matches!(plan.phase, Phase::Init | Phase::Finalize) || is_done(rank));
            let is_left_behind = (0..plan.size).filter(|&rank| rank != plan.victim).all(is_unaware);
            if plan.fault == Fault::Pause || is_left_behind {
                std::thread::sleep(Duration::from_millis(plan.seed % 7 * 50));
                let _ = kill_process(victim, Signal::CONT);
            }
        }
        match (0..plan.size).find(|&rank| self.pid(rank).is_some_and(is_alive)) {
            Some(rank) => Err(format!("rank {rank} survives")),
            None => Ok(processes.into_iter().map(|process| process.finish().status).collect()),
        }
    }

    fn judge(&self, statuses: &[i32]) -> Result<Verdict, String> {
        let (plan, stderr) = (self.plan, self.read("stderr").unwrap_or_default());
        let require = |holds: bool, what: &str| holds.then_some(()).ok_or(format!("{what}; statuses {statuses:?}"));
        require(!stderr.contains("panicked"), "a rank found wrong data")?;
        let outcome = |rank| {
            let text = self.read(&format!("outcome{rank}"))?;
            text.split_once(' ').map(|(time, text)| (time.parse::<u64>().unwrap(), text.to_owned()))
        };
        let others: Vec<_> = (0..plan.size).filter(|&rank| rank != plan.victim).map(outcome).collect();
        let struck = self.read("struck").map(|time| time.parse::<u64>().unwrap());
        let verdict = |ending| Ok(Verdict { ending, noticed: Duration::ZERO });
        if others.iter().all(|outcome| outcome.as_ref().is_some_and(|(_, text)| text == "ok")) {
            require(
                plan.fault != Fault::Pause || statuses.iter().all(|&status| status == 0),
                "a pause failed the job",
            )?;
            return verdict(if plan.fault == Fault::Pause && struck.is_some() { "the job succeeded" } else { MISSED });
        }
        require(plan.fault != Fault::Pause && statuses.iter().any(|&status| status != 0), "the status is wrong")?;
        let has_timed_out = ["STALLED", "RANK_MISSING", "ROOT_UNREACHABLE"].iter().any(|code| stderr.contains(code));
        let struck = struck.ok_or(if has_timed_out { EARLY } else { "the job failed before its fault" })?;

        let errors: Vec<_> = others.iter().flatten().filter(|(_, text)| text != "ok").collect();
        // Of a rank that dies before it joins, only a launcher knows. It ends the others, who may then lose each other.
        let is_early_death = plan.phase == Phase::Init && plan.fault == Fault::Kill && plan.has_launcher;
        let has_not_formed =
            |text: &str| ["RANK_MISSING", "ROOT_UNREACHABLE"].iter().any(|code| text.starts_with(code));
        let has_init_failed = plan.phase == Phase::Init && errors.iter().any(|(_, text)| has_not_formed(text));
        if plan.fault == Fault::Stop && !has_init_failed {
            let is_named = |line: &str| line.contains(&format!("rank {}", plan.victim)) && line.contains("is stopped");
            require(stderr.contains("error STALLED") && stderr.lines().any(is_named), "no report names the victim")?;
            require(statuses.contains(&124), "the status is not a stall's")?;
            return verdict("STALLED");
        }
        let names_victim = |text: &str| names(text, plan.victim);
        // A victim that goes on after the others have given up can only find them missing.
        let own = outcome(plan.victim).map(|(_, text)| format!("farside: error {text}"));
        let mut diagnoses =
            stderr.lines().filter(|&line| line.starts_with("farside: error") && own.as_deref() != Some(line));
        if plan.has_launcher && plan.fault == Fault::Kill {
            let is_named = stderr.ends_with(&format!("farside: rank {} was killed by SIGKILL\n", plan.victim));
            require(is_named && statuses == [137] && diagnoses.next().is_none(), "the launcher gives another cause")?;
        } else {
            require(stderr.contains("farside: "), "nothing was printed")?;
            require(diagnoses.all(names_victim) && stderr.lines().any(names_victim), "another rank is blamed")?;
            let victim = if plan.has_launcher { None } else { Some(plan.victim) };
            let is_right = |(index, &status): (usize, &i32)| Some(index) == victim || status == 1;
            require(statuses.iter().enumerate().all(is_right), "a survivor's status is not 1")?;
        }
        let is_explained = |text: &str| names_victim(text) && (text.starts_with("PEER_LOST") || has_init_failed);
        require(
            is_early_death || errors.iter().all(|(_, text)| is_explained(text)),
            &format!("the errors are {errors:?}"),
        )?;
        // A launcher may end a rank before it has noted its error.
        require(plan.has_launcher || others.iter().all(Option::is_some), "a survivor got no error")?;
        if has_init_failed || is_early_death {
            return verdict("init failed");
        }
        let last = errors.iter().map(|(time, _)| time.saturating_sub(struck)).max().unwrap_or(0);
        Ok(Verdict { ending: "PEER_LOST", noticed: Duration::from_micros(last) })
    }
}

/// Whether `text` has "rank N", or a list such as "ranks 0-3,5" with N in it.
fn names(text: &str, rank: usize) -> bool {
    let has_rank = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        first.parse().is_ok_and(|first: usize| last.parse().is_ok_and(|last| (first..=last).contains(&rank)))
    };
    let words: Vec<_> = text.split([' ', ':']).collect();
    words.windows(2).any(|pair| ["rank", "ranks"].contains(&pair[0]) && pair[1].split(',').any(has_rank))
}
