//! Runs' logs: a file for each run that writes anything, in a directory for each day.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::{Timestamp, civil::Date, tz::Offset};

use crate::workers::jobs::protocol::{LogReply, LogRequest};

const LARGEST_LOG: usize = 16 << 20;
const PAGE: usize = 256 << 10;

#[derive(Clone)]
pub(super) struct RunLogs {
    directory: PathBuf,
    keep: Duration,
}

pub(super) struct Log {
    path: PathBuf,
    file: Option<File>,
    room: usize,
}

impl RunLogs {
    pub(super) fn new(directory: PathBuf, keep: Duration) -> Self {
        Self { directory, keep }
    }

    pub(super) fn log(&self, id: u64, sent_at: i64) -> Log {
        Log { path: self.path(id, sent_at), file: None, room: LARGEST_LOG }
    }

    /// One page. A line that is still being written is held back.
    pub(super) fn read(&self, request: &LogRequest, has_ended: bool) -> io::Result<LogReply> {
        let sent_at = request.log_date_tim.max(request.log_date_time);
        let path = self.path(request.log_id, sent_at);
        let first =
            if request.last_page && path.exists() { last_page_start(&path)? } else { request.from_line_num.max(1) };
        let (mut text, mut last, mut is_expired) = (Vec::new(), first - 1, false);
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => is_expired = day_of(sent_at) < self.oldest_kept(),
            file => {
                let (mut reader, mut line, mut skipped) = (BufReader::new(file?), Vec::new(), 0);
                while skipped < last && reader.skip_until(b'\n')? > 0 {
                    skipped += 1;
                }
                while text.len() < PAGE && reader.read_until(b'\n', &mut line)? > 0 {
                    if !line.ends_with(b"\n") {
                        if !has_ended {
                            break;
                        }
                        line.push(b'\n');
                    }
                    text.append(&mut line);
                    last += 1;
                }
            }
        }
        let (is_end, log_content) = (has_ended && text.len() < PAGE, Some(String::from_utf8_lossy(&text).into_owned()));
        Ok(LogReply { from_line_num: first, to_line_num: last, log_content, is_end, is_expired })
    }

    pub(super) fn prune(&self) -> io::Result<()> {
        let oldest_kept = self.oldest_kept();
        let days = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            days => days?,
        };
        for entry in days {
            let entry = entry?;
            if entry.file_name().to_string_lossy().parse().is_ok_and(|day: Date| day < oldest_kept) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    fn path(&self, id: u64, sent_at: i64) -> PathBuf {
        self.directory.join(format!("{}/{id}.log", day_of(sent_at)))
    }

    fn oldest_kept(&self) -> Date {
        day_of((Timestamp::now() - self.keep).as_millisecond())
    }
}

/// The number of the first line from which the rest of the file fits a page, or else of the last line.
fn last_page_start(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let (mut left, mut reader, mut line) = (file.metadata()?.len(), BufReader::new(file), 1);
    while left > PAGE as u64 {
        match reader.skip_until(b'\n')? as u64 {
            length if length == 0 || length >= left => break,
            length => (left, line) = (left - length, line + 1),
        }
    }
    Ok(line)
}

fn day_of(millisecond: i64) -> Date {
    Offset::UTC.to_datetime(Timestamp::from_millisecond(millisecond).unwrap_or_default()).date()
}

impl Log {
    /// A log that cannot be written does not fail its run.
    pub(super) fn append(&mut self, bytes: &[u8]) {
        if self.room > 0
            && let Err(error) = self.write(bytes)
        {
            tracing::warn!(path = %self.path.display(), %error, "the rest of a run's log is dropped");
            self.room = 0;
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                self.file.insert(File::options().create(true).append(true).open(&self.path)?)
            }
        };
        let kept = &bytes[..bytes.len().min(self.room)];
        self.room -= kept.len();
        file.write_all(kept)?;
        if self.room == 0 {
            writeln!(file, "\n[the log has reached its limit of {} MiB]", LARGEST_LOG >> 20)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(logs: &RunLogs, from_line_num: u64, has_ended: bool) -> (String, u64) {
        let page = logs.read(&LogRequest { log_id: 7, from_line_num, ..LogRequest::default() }, has_ended).unwrap();
        (page.log_content.unwrap(), page.to_line_num)
    }

    #[test]
    fn an_unfinished_line_waits_for_the_run_to_end() {
        let directory = tempfile::tempdir().unwrap();
        let logs = RunLogs::new(directory.path().into(), Duration::ZERO);
        assert_eq!(page(&logs, 1, false), (String::new(), 0));
        logs.log(7, 0).append(b"one\n\xfftwo\nthr");
        assert_eq!(page(&logs, 2, false), ("\u{fffd}two\n".to_owned(), 2));
        assert_eq!(page(&logs, 3, true), ("thr\n".to_owned(), 3));
        assert_eq!(page(&logs, 4, true), (String::new(), 3));
    }

    #[test]
    fn a_log_stops_at_its_limit_and_goes_when_it_is_old() {
        let directory = tempfile::tempdir().unwrap();
        let logs = RunLogs::new(directory.path().into(), Duration::from_hours(24));
        let (mut old, now) = (logs.log(7, 0), Timestamp::now().as_millisecond());
        (0..20).for_each(|_| old.append(&vec![b'x'; 1 << 20]));
        assert_eq!(page(&logs, 1, true).0.len(), LARGEST_LOG + 1);
        assert_eq!(page(&logs, 2, true).0, "[the log has reached its limit of 16 MiB]\n");
        logs.log(8, now).append(b"new\n");
        logs.prune().unwrap();
        assert!(logs.read(&LogRequest { log_id: 7, ..LogRequest::default() }, true).unwrap().is_expired);
        assert!(!logs.path(7, 0).exists() && logs.path(8, now).exists());
    }
}
