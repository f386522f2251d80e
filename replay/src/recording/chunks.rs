//! The framing: a signature, then chunks that are compressed and checksummed one by one.

use super::FORMAT_VERSION;

pub const SIGNATURE: &[u8; 12] = b"\x89shadowemu\r\n";
pub const HEADER_SIZE: usize = 25;
/// A program's arguments and environment are the largest single record, and Linux allows 6 MiB.
pub const LARGEST_CHUNK: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChunkKind {
    Preface,
    /// Entries of the stream that owns the chunk.
    Entries,
    /// A piece of the file whose key owns the chunk.
    FilePiece,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: ChunkKind,
    pub owner: u64,
    pub stored_size: u32,
    /// Equal to `stored_size` if the payload is not compressed.
    pub plain_size: u32,
    pub checksum: u32,
}

pub fn first_bytes() -> Vec<u8> {
    [&SIGNATURE[..], &FORMAT_VERSION.to_le_bytes()].concat()
}

pub fn encode(kind: ChunkKind, owner: u64, plain: &[u8]) -> Vec<u8> {
    const WORTH_COMPRESSING: usize = 128;
    let packed = (plain.len() >= WORTH_COMPRESSING).then(|| lz4_flex::block::compress(plain));
    let stored = packed.as_deref().filter(|packed| packed.len() < plain.len()).unwrap_or(plain);
    let mut chunk = Vec::with_capacity(HEADER_SIZE + stored.len());
    chunk.push(kind as u8);
    chunk.extend(owner.to_le_bytes());
    for word in [stored.len() as u32, plain.len() as u32, crc32fast::hash(stored)] {
        chunk.extend(word.to_le_bytes());
    }
    chunk.extend(crc32fast::hash(&chunk).to_le_bytes());
    chunk.extend_from_slice(stored);
    chunk
}

impl Header {
    /// Its own checksum tells a damaged size from a file that was cut short.
    pub fn parse(bytes: &[u8; HEADER_SIZE]) -> Option<Header> {
        let (&kind, rest) = bytes.split_first()?;
        let (owner, words) = rest.split_first_chunk()?;
        let [stored_size, plain_size, checksum, own_checksum] =
            std::array::from_fn(|at| u32::from_le_bytes(words.as_chunks().0[at]));
        let kind = *[ChunkKind::Preface, ChunkKind::Entries, ChunkKind::FilePiece].get(usize::from(kind))?;
        let is_sound = own_checksum == crc32fast::hash(&bytes[..HEADER_SIZE - 4])
            && stored_size <= plain_size
            && plain_size as usize <= LARGEST_CHUNK;
        is_sound.then_some(Header {
            kind,
            owner: u64::from_le_bytes(*owner),
            stored_size,
            plain_size,
            checksum,
        })
    }

    pub fn unpack(&self, stored: Vec<u8>) -> Option<Vec<u8>> {
        if self.stored_size == self.plain_size {
            return Some(stored);
        }
        lz4_flex::block::decompress(&stored, self.plain_size as usize).ok()
    }
}
