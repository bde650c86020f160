//! Chooses the log type of each file, for a task that names none.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::identify::UnidentifiedFile;
use super::log_file::LogFile;
use super::{FileFollower, ScanReport};
use crate::workers::logs::frame::StartsEvent;
use crate::workers::logs::parse::{Recognition, SAMPLE_BYTES, TEXT, recognize};

/// How long a new file whose lines fit no particular log type is given to show more. They may be only a banner.
const PATIENCE: Duration = Duration::from_secs(2);

/// The log types of the files that are followed, by the names that the task knows them by.
pub(super) type Choices = HashMap<String, String>;

impl<B: StartsEvent + Clone> FileFollower<B> {
    pub(super) fn choices(&self) -> Choices {
        let states = self.logs.iter().map(|log| &log.state);
        states
            .filter_map(|state| Some((state.name.as_ref().unwrap_or(&state.path).clone(), state.log_type.clone()?)))
            .collect()
    }

    /// The log type of a new log, or `None` if the file is not to be read, or not yet. With `hurry`, nothing is
    /// waited for.
    pub(super) fn choose(
        &mut self,
        unknown: &mut UnidentifiedFile,
        earlier: &Choices,
        (now, hurry): (Instant, bool),
        report: &mut ScanReport,
    ) -> io::Result<Option<String>> {
        let UnidentifiedFile { path, name, file, .. } = unknown;
        let (stat, retry) = (file.stat(), self.retries.get_mut(&file.stat().key));
        let chosen = match recognize_file(file)? {
            Recognition::LogType(name) => name,
            Recognition::Undecided => return Ok(None),
            Recognition::Binary => {
                retry.into_iter().for_each(|retry| retry.is_binary = true);
                report.skip_binary(path);
                return Ok(None);
            }
        };
        // A log that is rotated in the middle of a stack trace is still of the same type.
        let before = earlier.get(name.as_ref().unwrap_or(path)).map(String::as_str);
        let age = Timestamp::now().as_nanosecond() - i128::from(stat.modified);
        let may_show_more =
            before.is_none() && stat.size < SAMPLE_BYTES as u64 && age < PATIENCE.as_nanos().cast_signed();
        if chosen == TEXT && may_show_more && !hurry && retry.is_some_and(|retry| retry.age(now) < PATIENCE) {
            report.undecided = true;
            return Ok(None);
        }
        let chosen = before.filter(|_| chosen == TEXT).unwrap_or(chosen);
        tracing::info!("reading {path} as {chosen}");
        Ok(Some(chosen.to_owned()))
    }

    /// Gives a log type to the logs that were first followed while the task named one.
    pub(super) fn choose_for_known_logs(&mut self) {
        for log in self.logs.iter_mut().filter(|log| log.state.log_type.is_none() && log.state.copy_of.is_none()) {
            let Some(found) = log.file.as_mut().and_then(|file| recognize_file(file).ok()) else { continue };
            let chosen = if let Recognition::LogType(name) = found { name } else { TEXT };
            tracing::info!("reading {} as {chosen}", log.state.path);
            log.state.log_type = Some(chosen.to_owned());
        }
    }
}

/// Goes by the start of the file, or by its end if the start is only the hole that a truncation left.
fn recognize_file(file: &mut LogFile) -> io::Result<Recognition> {
    let mut sample = vec![0; file.length().min(SAMPLE_BYTES as u64) as usize];
    let mut found = Recognition::Undecided;
    for start in [0, file.length() - sample.len() as u64] {
        if found == Recognition::Undecided && file.read_at(start, &mut sample)? {
            found = recognize(&sample);
        }
    }
    file.release();
    Ok(found)
}
