//! Remembers how far ranges may reach from places on the stack, so that most calls need not unwind it.

use cpu::Slot;
use shadow::Guest;

use super::locals::Holder;

const PLACES: usize = 1024;

/// A word of the stack that says which frame lies there.
#[derive(Clone, Copy, Default)]
struct Witness {
    height: u64,
    return_address: u64,
}

/// Its heights count from the stack pointer, so it holds at any depth of recursion.
#[derive(Clone, Copy, Default)]
struct Room {
    height: u64,
    length: u64,
    /// The return addresses into the frame and out of it. A return makes one undefined.
    witnesses: [Witness; 2],
}

#[derive(Default)]
pub(super) struct Rooms(Vec<Room>);

#[inline(always)]
fn place_of(guest: &Guest, height: u64) -> usize {
    let caller = live_word(guest, guest.cpu.get(Slot::RSP)).unwrap_or(0);
    ((caller ^ height << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACES.ilog2())) as usize
}

/// The word at an address, if it is defined.
#[inline(always)]
fn live_word(guest: &Guest, address: u64) -> Option<u64> {
    let (&bytes, &shadow) = guest.memory.window(address)?;
    (shadow == [0; 8]).then_some(u64::from_le_bytes(bytes))
}

impl Rooms {
    /// Whether a range is known to stay inside its variable, if it has one, and inside its frame.
    #[inline(always)]
    pub fn admit(&self, guest: &Guest, start: u64, length: u64) -> bool {
        let pointer = guest.cpu.get(Slot::RSP);
        let holds = |witness: &Witness| {
            live_word(guest, pointer.wrapping_add(witness.height)) == Some(witness.return_address)
        };
        let height = start.wrapping_sub(pointer);
        let room = self.0.get(place_of(guest, height));
        room.is_some_and(|room| {
            room.height == height && length <= room.length && room.witnesses.iter().all(holds)
        })
    }

    /// `end` is that of the variable at `start`, if there is one.
    pub fn note(&mut self, guest: &Guest, frame: Holder, start: u64, end: Option<u64>) {
        let pointer = guest.cpu.get(Slot::RSP);
        let witness = |above: u64| {
            let address = above.checked_sub(8)?;
            Some(Witness {
                height: address.checked_sub(pointer)?,
                return_address: live_word(guest, address)?,
            })
        };
        if let (Some(inner), Some(outer)) = (witness(frame.bottom), witness(frame.top)) {
            let (height, length) =
                (start - pointer, end.unwrap_or(u64::MAX).min(frame.top - 8).saturating_sub(start));
            self.0.resize(PLACES, Room::default());
            self.0[place_of(guest, height)] = Room { height, length, witnesses: [inner, outer] };
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
