//! Finds each setting's value: from the program, then the environment, then the `FARSIDE_CONFIG` file, then its default.

pub(crate) mod file;
pub(crate) mod ibv;
pub(crate) mod join;
pub(crate) mod launch;
pub(crate) mod parse;
pub(crate) mod table;
pub(crate) mod udp;
pub(crate) mod watch;

use std::collections::HashMap;
use std::fmt;

use crate::base::error::{Error, ErrorCode, Result};

/// Variables that launchers and the test helper set for their ranks. They are not settings, and draw no warning.
const PLUMBING: &[&str] = &["FARSIDE_LAUNCHER", "FARSIDE_TEST_"];

/// A setting whose text reads as a `T`.
pub(crate) struct Setting<T> {
    pub about: About,
    pub parse: fn(&str) -> Option<T>,
}

/// What people are told about a setting.
pub struct About {
    /// The variable's name.
    pub name: &'static str,
    /// The text that applies when none is given; empty for "unset".
    pub default: &'static str,
    /// The values it takes, to follow "it accepts".
    pub accepts: &'static str,
    /// Whole sentences, in Markdown.
    pub meaning: &'static str,
}

/// A [`Setting`] of any type, as the table holds it.
pub(crate) trait Entry {
    fn about(&self) -> &About;
    fn accepts(&self, text: &str) -> bool;
}

impl<T> Entry for Setting<T> {
    fn about(&self) -> &About {
        &self.about
    }

    fn accepts(&self, text: &str) -> bool {
        (self.parse)(text).is_some()
    }
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The builder.
    Program,
    /// A `FARSIDE_*` variable.
    Environment,
    /// The path and line of the settings file.
    File(String, usize),
    /// Nobody gave one.
    Default,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Program => f.write_str("program"),
            Origin::Environment => f.write_str("environment"),
            Origin::File(path, line) => write!(f, "{path}:{line}"),
            Origin::Default => f.write_str("default"),
        }
    }
}

/// The values of all settings.
///
/// Loading never fails, because a rank with a bad value still has to join its job and tell the others. A bad value
/// reads as the default, and [`check`](Settings::check) reports it.
#[derive(Clone, Default)]
pub struct Settings {
    given: HashMap<&'static str, (String, Origin)>,
    faults: Vec<Error>,
    warnings: Vec<String>,
}

impl Settings {
    /// Loads the settings of this process, with `program` values first.
    pub fn load(program: &[(String, String)]) -> Settings {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Settings::from_sources(program, std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub(crate) fn from_sources(
        program: &[(String, String)],
        environment: impl IntoIterator<Item = (String, String)>,
    ) -> Settings {
        let mut settings = Settings::default();
        for (name, value) in program.iter().rev() {
            settings.offer(name, value, Origin::Program);
        }
        for (name, value) in environment {
            if name.starts_with("FARSIDE_") && !PLUMBING.iter().any(|prefix| name.starts_with(prefix)) {
                settings.offer(&name, &value, Origin::Environment);
            }
        }
        if let Some(path) = settings.get(&table::CONFIG) {
            match file::read(&path) {
                Ok(lines) => lines
                    .iter()
                    .for_each(|line| settings.offer(&line.name, &line.value, Origin::File(path.clone(), line.number))),
                Err(fault) => settings.faults.push(fault),
            }
        }
        settings
    }

    /// Takes a value unless a stronger source gave one. An empty value is no value.
    fn offer(&mut self, name: &str, value: &str, origin: Origin) {
        let Some(entry) = table::all().find(|entry| entry.about().name == name) else {
            let complaint = format!("unknown setting {name} ({origin}); the nearest is {}", nearest(name));
            match origin {
                Origin::Program => self.faults.push(Error::new(ErrorCode::BadSetting, complaint)),
                _ => self.warnings.push(complaint),
            }
            return;
        };
        let (about, value) = (entry.about(), value.trim());
        if value.is_empty() || self.given.contains_key(name) {
            return;
        }
        if !entry.accepts(value) {
            let summary = format!("{name} accepts {}, not {value:?} ({origin})", about.accepts);
            self.faults.push(Error::new(ErrorCode::BadSetting, summary));
        }
        self.given.insert(about.name, (value.to_owned(), origin));
    }

    pub(crate) fn get<T>(&self, setting: &Setting<T>) -> T {
        let given = self.given.get(setting.about.name).and_then(|(text, _)| (setting.parse)(text));
        given.or_else(|| (setting.parse)(setting.about.default)).expect("a test shows that every default parses")
    }

    /// Whether somebody gave the setting a value.
    pub(crate) fn is_given<T>(&self, setting: &Setting<T>) -> bool {
        self.given.contains_key(setting.about.name)
    }

    /// The first bad value, with any others as evidence.
    pub fn check(&self) -> Result<()> {
        let Some((first, rest)) = self.faults.split_first() else { return Ok(()) };
        Err(rest.iter().fold(first.clone(), |error, other| error.evidence(format!("also: {}", other.summary()))))
    }

    /// One line for each unknown name.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Each setting with its value and where that came from. The job key is hidden.
    pub fn list(&self) -> impl Iterator<Item = (&'static About, &str, Origin)> {
        table::all().map(Entry::about).map(|about| match self.given.get(about.name) {
            Some((_, origin)) if about.name == table::JOB_KEY.about.name => (about, "(hidden)", origin.clone()),
            Some((text, origin)) => (about, text.as_str(), origin.clone()),
            None => (about, about.default, Origin::Default),
        })
    }
}

fn nearest(name: &str) -> &'static str {
    let stem = |name: &str| name.to_ascii_uppercase().trim_start_matches("FARSIDE_").to_owned();
    let likeness = |real: &str| strsim::jaro_winkler(&stem(name), &stem(real));
    table::all().map(|entry| entry.about().name).max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::table::*;
    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn every_default_parses() {
        for entry in all() {
            assert!(entry.accepts(entry.about().default), "{}", entry.about().name);
        }
    }

    #[test]
    fn the_program_beats_the_environment_which_beats_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "FARSIDE_CONDUIT=ibv\nFARSIDE_SEGMENT_SIZE=1M\nFARSIDE_STATS=on\n").unwrap();
        let path = file.path().to_str().unwrap();
        let environment = [("FARSIDE_CONFIG", path), ("FARSIDE_CONDUIT", "udp"), ("FARSIDE_SEGMENT_SIZE", "2M")];
        let settings = Settings::from_sources(&pairs(&[("FARSIDE_CONDUIT", "smp")]), pairs(&environment));
        assert_eq!(settings.get(&CONDUIT), ConduitChoice::Smp);
        assert_eq!(settings.get(&SEGMENT_SIZE), Some(2 << 20));
        let (_, value, origin) = settings.list().find(|(about, ..)| about.name == "FARSIDE_STATS").unwrap();
        assert_eq!((value, origin), ("on", Origin::File(path.into(), 3)));
    }

    #[test]
    fn a_bad_value_names_the_setting_and_what_it_accepts() {
        let error = Settings::from_sources(&[], pairs(&[("FARSIDE_CONDUIT", "tcp")])).check().unwrap_err();
        assert_eq!(
            error.to_string(),
            "BAD_SETTING: FARSIDE_CONDUIT accepts auto, smp, udp or ibv, not \"tcp\" (environment)"
        );
    }

    #[test]
    fn an_unknown_name_gets_the_nearest_real_one() {
        for (wrong, right) in [("FARSIDE_SEGSIZE", "FARSIDE_SEGMENT_SIZE"), ("FARSIDE_CONDIUT", "FARSIDE_CONDUIT")] {
            let settings = Settings::from_sources(&[], pairs(&[(wrong, "1")]));
            assert!(settings.check().is_ok());
            assert!(settings.warnings()[0].ends_with(right), "{:?}", settings.warnings());
        }
    }

    #[test]
    fn the_job_key_is_never_listed() {
        let settings = Settings::from_sources(&[], pairs(&[("FARSIDE_JOB_KEY", "sesame")]));
        assert!(settings.list().all(|(_, value, _)| value != "sesame"));
    }
}
