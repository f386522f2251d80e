//! Reading and writing the guest's memory in the kernel's data types.

use crate::syscall::Detour;
use cpu::ir::Width;
use shadow::layout::PAGE;
use shadow::{Fault, Memory};

pub(crate) const NANOSECONDS: u64 = 1_000_000_000;

pub(crate) trait UserMemory {
    fn u32_at(&self, address: u64) -> Result<u32, Fault>;
    fn u64_at(&self, address: u64) -> Result<u64, Fault>;
    fn words<const N: usize>(&self, address: u64) -> Result<[u64; N], Fault>;
    fn write_words(&mut self, address: u64, words: &[u64]) -> Result<(), Fault>;
    fn write_u32(&mut self, address: u64, value: u32) -> Result<(), Fault>;
    /// How many bytes precede the terminator. As an error, how many precede unreadable memory.
    fn text_length(&self, address: u64) -> Result<u64, u64>;
    /// A string without its terminator.
    fn text(&self, address: u64) -> Result<&[u8], Detour>;
    /// A `timespec`, in nanoseconds.
    fn duration(&self, address: u64) -> Result<u64, Detour>;
    fn write_duration(&mut self, address: u64, nanoseconds: u64) -> Result<(), Fault>;
}

impl UserMemory for Memory {
    fn u32_at(&self, address: u64) -> Result<u32, Fault> {
        self.read(address, Width::W32).map(|value| value as u32)
    }

    fn u64_at(&self, address: u64) -> Result<u64, Fault> {
        self.read(address, Width::W64)
    }

    fn words<const N: usize>(&self, address: u64) -> Result<[u64; N], Fault> {
        self.bytes(address, 8 * N as u64).map(to_words)
    }

    fn write_words(&mut self, address: u64, words: &[u64]) -> Result<(), Fault> {
        let length = 8 * words.len() as u64;
        for (place, word) in self.bytes_mut(address, length)?.as_chunks_mut().0.iter_mut().zip(words) {
            *place = word.to_le_bytes();
        }
        self.define(address, length);
        Ok(())
    }

    fn write_u32(&mut self, address: u64, value: u32) -> Result<(), Fault> {
        self.write(address, &value.to_le_bytes())
    }

    fn text_length(&self, address: u64) -> Result<u64, u64> {
        let mut length = 0;
        loop {
            let at = address.wrapping_add(length);
            let page = self.bytes(at, PAGE - at % PAGE).map_err(|_| length)?;
            match page.iter().position(|&byte| byte == 0) {
                Some(end) => return Ok(length + end as u64),
                None => length += page.len() as u64,
            }
        }
    }

    fn text(&self, address: u64) -> Result<&[u8], Detour> {
        let length = self.text_length(address).map_err(|_| Detour::Error(libc::EFAULT))?;
        Ok(self.bytes(address, length)?)
    }

    fn duration(&self, address: u64) -> Result<u64, Detour> {
        let [seconds, nanoseconds] = self.words(address)?;
        if (seconds as i64) < 0 || nanoseconds >= NANOSECONDS {
            return Err(Detour::Error(libc::EINVAL));
        }
        Ok(seconds.saturating_mul(NANOSECONDS).saturating_add(nanoseconds).min(i64::MAX as u64))
    }

    fn write_duration(&mut self, address: u64, nanoseconds: u64) -> Result<(), Fault> {
        self.write_words(address, &[nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS])
    }
}

pub(crate) fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The first `N` words of `bytes`, with zeros for those that it lacks.
pub(crate) fn to_words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| words.get(index).map_or(0, |word| u64::from_le_bytes(*word)))
}
