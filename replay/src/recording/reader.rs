//! Opens a recording: checks every chunk, and indexes them by stream and by file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::chunks::{ChunkKind, HEADER_SIZE, Header, SIGNATURE};
use super::{Entry, FORMAT_VERSION, FilePiece, GUEST_MODEL, Preface, Process, Record, Source, StreamId};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is not a shadowemu recording")]
    Foreign,
    #[error("needs a newer shadowemu: its {what} is version {found}, and this release knows version {known}")]
    Newer { what: &'static str, found: u32, known: u32 },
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
    pub preface: Preface,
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

fn require_known(what: &'static str, found: u32, known: u32) -> Result<(), ReadError> {
    match found {
        0 => Err(ReadError::Foreign),
        _ if found > known => Err(ReadError::Newer { what, found, known }),
        _ => Ok(()),
    }
}

/// The whole chunks, in order. What follows them is the remains of a write that was cut short.
fn scan(file: &File) -> Result<Vec<Chunk>, ReadError> {
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let (mut signature, mut version) = ([0; SIGNATURE.len()], [0; 4]);
    if !fill(&mut reader, &mut signature)? || signature != *SIGNATURE {
        return Err(ReadError::Foreign);
    }
    if !fill(&mut reader, &mut version)? {
        return Err(ReadError::Empty);
    }
    require_known("format", u32::from_le_bytes(version), FORMAT_VERSION)?;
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
    Ok(chunks)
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
        let chunks = scan(&file)?;
        let (first, rest) = chunks.split_first().ok_or(ReadError::Empty)?;
        let bytes = first.read(&file)?;
        let (guest_model, _) = postcard::take_from_bytes(&bytes).map_err(|_| first.malformed())?;
        require_known("guest model", guest_model, GUEST_MODEL)?;
        let preface = postcard::from_bytes(&bytes).map_err(|_| first.malformed())?;
        let (streams, entries, pieces) = Default::default();
        let mut recording = Recording { file, preface, streams, entries, pieces };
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
        let Ok(Entry { record: Record::Process(process), .. }) =
            postcard::from_bytes(&chunk.read(&self.file)?)
        else {
            return Err(chunk.malformed());
        };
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

    pub fn entries(&self, position: usize) -> Result<Vec<Entry>, ReadError> {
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

    /// Writes a mapped file's contents to `target`. False if the recording ends before they do.
    pub fn extract(&self, key: u64, size: u64, target: &File) -> Result<bool, ReadError> {
        let mut end = 0;
        for chunk in self.pieces.get(&key).into_iter().flatten() {
            let bytes = chunk.read(&self.file)?;
            let piece: FilePiece<'_> = postcard::from_bytes(&bytes).map_err(|_| chunk.malformed())?;
            target.write_all_at(piece.bytes, piece.offset)?;
            end = end.max(piece.offset + piece.bytes.len() as u64);
        }
        Ok(end == size)
    }

    /// The last program that a process ran.
    pub fn last_stream_of(&self, process: u32) -> Option<StreamId> {
        self.streams.iter().rfind(|(_, stream)| stream.process.id == process).map(|(&id, _)| id)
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
