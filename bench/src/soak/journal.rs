//! What one worker was told about each of its writes. It is kept in a file, or the soak's own memory would grow.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

/// What a caller may conclude about its write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Told {
    /// The commit was acknowledged.
    Committed,
    /// It got an error that did not say that the outcome was unknown.
    Failed,
    /// It rolled back, or walked away before it asked for a commit.
    Abandoned,
    /// It got an error that said so.
    Unknown,
    /// It dropped the future that would have told it.
    Unheard,
}

impl Told {
    pub(super) const ALL: [Told; 5] = [Told::Committed, Told::Failed, Told::Abandoned, Told::Unknown, Told::Unheard];
}

pub(super) struct Journal {
    /// The worker's number, which is the first half of each write's key.
    pub(super) worker: i32,
    file: BufWriter<File>,
    length: i32,
}

impl Journal {
    pub(super) fn new(worker: i32) -> io::Result<Journal> {
        Ok(Journal { worker, file: BufWriter::new(tempfile::tempfile()?), length: 0 })
    }

    /// The key of the write whose entry comes next.
    pub(super) fn next_key(&self) -> (i32, i32) {
        (self.worker, self.length)
    }

    pub(super) fn append(&mut self, told: Told) -> io::Result<()> {
        self.length += 1;
        self.file.write_all(&[told as u8])
    }

    pub(super) fn into_entries(self) -> io::Result<Vec<Told>> {
        let (mut file, mut bytes) = (self.file.into_inner()?, Vec::new());
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        Ok(bytes.into_iter().map(|byte| Told::ALL[usize::from(byte)]).collect())
    }
}
