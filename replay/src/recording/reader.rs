//! Opens a recording: checks every chunk, and indexes them by stream and by file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use cpu::vector::vendor_estimates::Table;
use machine::GuestModel;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use super::chunks::{ChunkKind, HEADER_SIZE, Header, SIGNATURE};
use super::{
    ESTIMATE_KEYS, Event, FORMAT_VERSION, FilePiece, Preface, Process, Source, StoredEvent, StreamId,
};
use crate::format1;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is not a shadowemu recording")]
    Foreign,
    #[error(
        "needs a newer shadowemu: its format is version {0}, and this release knows version {FORMAT_VERSION}"
    )]
    Newer(u32),
    #[error("needs a newer shadowemu: this one cannot provide its guest model ({0})")]
    Model(String),
    #[error("is corrupt: {what} at byte {at}")]
    Corrupt { what: &'static str, at: u64 },
    #[error("was cut short before the program started")]
    Empty,
}

#[derive(Clone, Copy)]
struct Chunk {
    header: Header,
    /// Where its header starts in the file.
    at: u64,
}

pub struct Stream {
    pub process: Process,
    /// Positions in the order of all streams' chunks.
    pub chunks: Vec<usize>,
}

pub struct Recording {
    file: File,
    pub format: u32,
    pub preface: Preface,
    pub guest_model: GuestModel,
    pub streams: BTreeMap<StreamId, Stream>,
    entries: Vec<Chunk>,
    pieces: FxHashMap<u64, Vec<Chunk>>,
}

/// Fills `buffer`. False if the file ends first.
fn fill(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match reader.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        result => result.map(|()| true),
    }
}

/// The format, and the whole chunks in order. What follows them is the remains of a write that was cut short.
fn scan(file: &File) -> Result<(u32, Vec<Chunk>), ReadError> {
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let (mut signature, mut version) = ([0; SIGNATURE.len()], [0; 4]);
    if !fill(&mut reader, &mut signature)? || signature != *SIGNATURE {
        return Err(ReadError::Foreign);
    }
    if !fill(&mut reader, &mut version)? {
        return Err(ReadError::Empty);
    }
    let format = match u32::from_le_bytes(version) {
        0 => return Err(ReadError::Foreign),
        known @ ..=FORMAT_VERSION => known,
        newer => return Err(ReadError::Newer(newer)),
    };
    let (mut chunks, mut at) = (Vec::new(), (signature.len() + version.len()) as u64);
    let (mut bytes, mut payload) = ([0; HEADER_SIZE], Vec::new());
    while fill(&mut reader, &mut bytes)? {
        let header =
            Header::parse(&bytes).ok_or(ReadError::Corrupt { what: "a damaged chunk header", at })?;
        payload.resize(header.stored_size as usize, 0);
        if !fill(&mut reader, &mut payload)? {
            break;
        }
        if crc32fast::hash(&payload) != header.checksum {
            return Err(ReadError::Corrupt { what: "a wrong checksum in the chunk", at });
        }
        chunks.push(Chunk { header, at });
        at += (HEADER_SIZE + payload.len()) as u64;
    }
    Ok((format, chunks))
}

impl Chunk {
    fn read(&self, file: &File) -> Result<Vec<u8>, ReadError> {
        let mut stored = vec![0; self.header.stored_size as usize];
        file.read_exact_at(&mut stored, self.at + HEADER_SIZE as u64)?;
        self.header.unpack(stored).ok_or(self.malformed())
    }

    fn malformed(&self) -> ReadError {
        ReadError::Corrupt { what: "a malformed chunk", at: self.at }
    }
}

impl Recording {
    pub fn open(path: &Path) -> Result<Recording, ReadError> {
        // Opening a FIFO would wait.
        if !path.metadata()?.is_file() {
            return Err(ReadError::NotAFile);
        }
        let file = File::open(path)?;
        let (format, chunks) = scan(&file)?;
        let (first, rest) = chunks.split_first().ok_or(ReadError::Empty)?;
        let bytes = first.read(&file)?;
        let preface = if format == 1 { format1::preface(&bytes) } else { postcard::from_bytes(&bytes).ok() };
        let preface: Preface = preface.ok_or(first.malformed())?;
        let guest_model = GuestModel::from_json(&preface.guest_model).map_err(ReadError::Model)?;
        let (streams, entries, pieces) = Default::default();
        let mut recording = Recording { file, format, preface, guest_model, streams, entries, pieces };
        rest.iter().try_for_each(|chunk| recording.index(*chunk))?;
        if recording.streams.is_empty() { Err(ReadError::Empty) } else { Ok(recording) }
    }

    fn index(&mut self, chunk: Chunk) -> Result<(), ReadError> {
        let owner = chunk.header.owner;
        match chunk.header.kind {
            ChunkKind::Preface => return Err(chunk.malformed()),
            ChunkKind::FilePiece => self.pieces.entry(owner).or_default().push(chunk),
            ChunkKind::Entries => {
                if !self.streams.contains_key(&owner) {
                    let process = self.first_record(chunk)?;
                    self.streams.insert(owner, Stream { process, chunks: Vec::new() });
                }
                self.streams.entry(owner).and_modify(|stream| stream.chunks.push(self.entries.len()));
                self.entries.push(chunk);
            }
        }
        Ok(())
    }

    /// A stream descends from one that began before it, so the streams form a tree.
    fn first_record(&self, chunk: Chunk) -> Result<Process, ReadError> {
        let bytes = chunk.read(&self.file)?;
        let process = match postcard::from_bytes(&bytes) {
            _ if self.format == 1 => format1::process(&bytes),
            Ok(StoredEvent { event: Event::Process(process), .. }) => Some(process),
            _ => None,
        };
        let process = process.ok_or(chunk.malformed())?;
        let has_its_place = match process.source {
            Source::First => self.streams.is_empty() && chunk.header.owner == 0,
            Source::Fork(parent) | Source::Exec(parent) => self.streams.contains_key(&parent),
        };
        if has_its_place { Ok(process) } else { Err(chunk.malformed()) }
    }

    /// The stream of each chunk of entries, in the order in which they were written.
    pub fn order(&self) -> impl Iterator<Item = StreamId> {
        self.entries.iter().map(|chunk| chunk.header.owner)
    }

    pub fn entries<T: DeserializeOwned>(&self, position: usize) -> Result<Vec<T>, ReadError> {
        let chunk = self.entries[position];
        let (bytes, mut entries) = (chunk.read(&self.file)?, Vec::new());
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let (entry, after) = postcard::take_from_bytes(rest).map_err(|_| chunk.malformed())?;
            entries.push(entry);
            rest = after;
        }
        Ok(entries)
    }

    fn each_piece(
        &self,
        key: u64,
        mut visit: impl FnMut(FilePiece<'_>) -> io::Result<()>,
    ) -> Result<(), ReadError> {
        for chunk in self.pieces.get(&key).into_iter().flatten() {
            let bytes = chunk.read(&self.file)?;
            visit(postcard::from_bytes(&bytes).map_err(|_| chunk.malformed())?)?;
        }
        Ok(())
    }

    /// Writes a mapped file's contents to `target`. False if the recording ends before they do.
    pub fn extract(&self, key: u64, size: u64, target: &File) -> Result<bool, ReadError> {
        let mut end = 0;
        self.each_piece(key, |piece| {
            end = end.max(piece.offset.saturating_add(piece.bytes.len() as u64));
            target.write_all_at(piece.bytes, piece.offset)
        })?;
        Ok(end == size)
    }

    /// The recording processor's table for `rsqrtps` or `rcpps`, if the run has needed it.
    pub fn estimates(&self, root: bool) -> Result<Option<Table>, ReadError> {
        let mut bytes = Vec::new();
        // Each process that has measured the table has stored it.
        self.each_piece(ESTIMATE_KEYS[usize::from(root)], |piece| {
            bytes.extend_from_slice(if piece.offset == bytes.len() as u64 { piece.bytes } else { &[] });
            Ok(())
        })?;
        Ok(Table::new(root, bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()))
    }

    /// In seconds since 1970. For a recording that does not say, it is when the file was last changed.
    pub fn date(&self) -> u64 {
        let mut date = None;
        _ = self.each_piece(super::DATE_KEY, |piece| {
            date = piece.bytes.first_chunk().copied().map(u64::from_le_bytes);
            Ok(())
        });
        date.or_else(|| self.file.metadata().ok()?.mtime().try_into().ok()).unwrap_or(0)
    }

    /// The last program that a process ran.
    pub fn last_stream_of(&self, process: u32) -> Option<StreamId> {
        self.streams.iter().rfind(|(_, stream)| stream.process.id == process).map(|(&id, _)| id)
    }

    /// The programs whose `exec` calls lead to `stream`, nearest first.
    pub fn programs_before(&self, mut stream: StreamId) -> Vec<&Process> {
        let mut programs = Vec::new();
        while let Source::Exec(caller) = self.streams[&self.lineage(stream)[0]].process.source {
            programs.push(&self.streams[&caller].process);
            stream = caller;
        }
        programs
    }

    pub fn main_stream(&self) -> StreamId {
        self.last_stream_of(self.streams[&0].process.id).unwrap_or(0)
    }

    /// The streams whose forks lead to `stream`, from the one that started its program.
    pub fn lineage(&self, stream: StreamId) -> Vec<StreamId> {
        let parent = |child: &StreamId| match self.streams[child].process.source {
            Source::Fork(parent) => Some(parent),
            Source::First | Source::Exec(_) => None,
        };
        let mut lineage: Vec<_> = std::iter::successors(Some(stream), parent).collect();
        lineage.reverse();
        lineage
    }
}
