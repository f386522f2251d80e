//! Walks the guest's stack. Every allocation does this, so each address's rule is worked out once.

use rustc_hash::FxHashMap;

use super::cfi::{Base, Offset, Rule};
use super::{CodeAddress, Objects};

/// Guest memory, as the unwinder needs it.
pub trait StackMemory {
    /// The word at `address`, if it can be read.
    fn word(&self, address: u64) -> Option<u64>;
    /// The `count` words from `address` if they can be had at once, and otherwise none.
    fn words(&self, _address: u64, _count: u64) -> &[[u8; 8]] {
        &[]
    }
    /// Whether the word at `address` is defined. A return address that has been popped is not.
    fn is_live(&self, address: u64) -> bool;
    fn is_code(&self, address: u64) -> bool;
}

/// The registers from which frames are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub rip: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rbx: u64,
}

/// One physical frame.
#[derive(Clone, Copy, Debug)]
pub struct Activation {
    pub site: CodeAddress,
    pub registers: Registers,
    /// The canonical frame address, which is the caller's stack pointer, if it could be found.
    pub frame_address: Option<u64>,
    /// `None` where there is no frame information.
    pub(super) rule: Option<Rule>,
}

impl Activation {
    /// Whether its caller was found without call frame information.
    #[inline]
    pub fn is_guessed(&self) -> bool {
        self.rule.is_none()
    }
}

/// How far above the stack pointer to look for a return address, in code without frame information.
const SEARCHED_WORDS: u64 = 1024;
const RECENT: usize = 1024;

#[derive(Clone, Copy)]
struct Known {
    site: CodeAddress,
    /// `None` where there is no frame information.
    rule: Option<Rule>,
}

/// The rule of nearly every frame, in few enough bytes to stay in registers.
#[derive(Clone, Copy, Default)]
struct Plain {
    site: u64,
    /// The frame address is this far above RSP or RBP, and the return address is just below it. Zero in the outermost frame.
    depth: u32,
    is_from_rbp: bool,
    /// How far below the frame address RBP is saved, or zero.
    saved_rbp: u16,
}

impl Plain {
    fn of(Known { site, rule }: Known) -> Option<Plain> {
        let rule = rule.filter(|rule| !rule.cfa_is_stored && !rule.is_signal_frame)?;
        let (Offset(base @ (Base::Rsp | Base::Rbp), depth @ 1..), Some(Offset(Base::Cfa, -8))) =
            (rule.cfa, rule.return_address)
        else {
            return rule.return_address.is_none().then_some(Plain { site: site.0, ..Plain::default() });
        };
        let saved_rbp = match rule.rbp {
            None => 0,
            Some(Offset(Base::Cfa, offset @ ..0)) => offset.unsigned_abs().try_into().ok()?,
            Some(_) => return None,
        };
        Some(Plain { site: site.0, depth: depth as u32, is_from_rbp: base == Base::Rbp, saved_rbp })
    }
}

pub(super) struct Rules {
    /// Both by the low bits of the address.
    recent: Box<[Known; RECENT]>,
    plain: Box<[Plain; RECENT]>,
    all: FxHashMap<u64, Known>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            recent: Box::new([Known { site: CodeAddress(0), rule: None }; RECENT]),
            plain: Box::new([Plain::default(); RECENT]),
            all: FxHashMap::default(),
        }
    }
}

impl Rules {
    pub fn forget(&mut self) {
        if !self.all.is_empty() {
            *self = Self::default();
        }
    }
}

impl Objects {
    /// Shows `visit` each frame, innermost first, until it returns false. A smashed stack ends the walk.
    #[inline]
    pub fn unwind(
        &mut self,
        mut registers: Registers,
        memory: &impl StackMemory,
        mut visit: impl FnMut(Activation) -> bool,
    ) {
        let mut address = registers.rip;
        let mut known = self
            .known(address, memory)
            .unwrap_or(Known { site: CodeAddress::outside(address), rule: Some(Rule::ENTRY) });
        loop {
            let rule = known.rule.or_else(|| guess(&registers, memory));
            let caller = rule.and_then(|rule| step(&rule, &registers, memory));
            let frame_address = caller.map(|caller| caller.rsp);
            let wants_more =
                visit(Activation { site: known.site, registers, frame_address, rule: known.rule });
            let Some((caller, rule)) = caller.zip(rule).filter(|_| wants_more) else { return };
            // A return address can lie on the next line, or past the end of its function.
            address = caller.rip.wrapping_sub(u64::from(!rule.is_signal_frame));
            let Some(next) = self.known(address, memory) else { return };
            (known, registers) = (next, caller);
        }
    }

    /// Shows `visit` the same frames as [`Objects::unwind`], each with its frame address, but faster.
    /// Returns false if it has given up, at a frame that needs more than the usual rule.
    #[inline(always)]
    pub fn unwind_plainly(
        &mut self,
        Registers { rip: mut address, mut rsp, mut rbp, .. }: Registers,
        memory: &impl StackMemory,
        mut visit: impl FnMut(CodeAddress, Option<u64>) -> bool,
    ) -> bool {
        loop {
            let recent = self.rules.plain[address as usize % RECENT];
            let is_recent = CodeAddress(recent.site).address() == address && address != 0;
            let Some(plain) = (if is_recent { Some(recent) } else { self.learn_plain(address, memory) })
            else {
                return false;
            };
            if plain.depth == 0 {
                visit(CodeAddress(plain.site), None);
                return true;
            }
            let top = if plain.is_from_rbp { rbp } else { rsp }.wrapping_add(plain.depth.into());
            let below = |bytes: u16| (top > rsp).then(|| memory.word(top.wrapping_sub(bytes.into())))?;
            let (Some(returns_to), Some(callers_rbp)) =
                (below(8), if plain.saved_rbp == 0 { Some(rbp) } else { below(plain.saved_rbp) })
            else {
                return false;
            };
            if !visit(CodeAddress(plain.site), Some(top)) {
                return true;
            }
            (address, rsp, rbp) = (returns_to.wrapping_sub(1), top, callers_rbp);
        }
    }

    #[cold]
    fn learn_plain(&mut self, address: u64, memory: &impl StackMemory) -> Option<Plain> {
        let plain = Plain::of(self.known(address, memory)?)?;
        self.rules.plain[address as usize % RECENT] = plain;
        Some(plain)
    }

    /// The values of R12 to R15 in the caller of `frame`, given their values in it.
    pub fn callers_high_registers(
        &self,
        frame: &Activation,
        values: [Option<u64>; 4],
        memory: &impl StackMemory,
    ) -> [Option<u64>; 4] {
        if self.replacement(frame.site).is_some() {
            return values;
        }
        let row = self.of(frame.site).and_then(|object| object.row(frame.site.address()));
        std::array::from_fn(|index| match row.as_ref()?.high_registers[index] {
            Some(saved) => memory.word(place(saved, &frame.registers, frame.frame_address?)),
            None => values[index],
        })
    }

    /// `None` if there is no code at `address`.
    #[inline(always)]
    fn known(&mut self, address: u64, memory: &impl StackMemory) -> Option<Known> {
        let recent = self.rules.recent[address as usize % RECENT];
        if recent.site.address() == address && address != 0 {
            Some(recent)
        } else {
            self.learn(address, memory)
        }
    }

    #[cold]
    fn learn(&mut self, address: u64, memory: &impl StackMemory) -> Option<Known> {
        let known = match self.rules.all.get(&address) {
            Some(&known) => known,
            None if !memory.is_code(address) => return None,
            None => {
                let site = self.site(address);
                let rule = match self.of(site) {
                    _ if self.replacement(site).is_some() => Some(Rule::ENTRY),
                    _ if returns_from_signal(address + 1, memory) => Some(Rule::SIGNAL),
                    object => object.and_then(|object| Some(object.row(address)?.rule)),
                };
                *self.rules.all.entry(address).or_insert(Known { site, rule })
            }
        };
        self.rules.recent[address as usize % RECENT] = known;
        Some(known)
    }
}

/// Whether the code at `address` is `mov $15, %rax; syscall`, which musl gives no frame information.
fn returns_from_signal(address: u64, memory: &impl StackMemory) -> bool {
    memory.word(address) == Some(u64::from_le_bytes([0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f]))
}

#[inline(always)]
pub(super) fn place(Offset(base, offset): Offset, frame: &Registers, cfa: u64) -> u64 {
    // Indexing, unlike a `match`, needs no branch that the mix of frames would mispredict.
    [frame.rsp, frame.rbp, frame.rbx, cfa][base as usize].wrapping_add_signed(offset.into())
}

#[inline(always)]
fn step(rule: &Rule, frame: &Registers, memory: &impl StackMemory) -> Option<Registers> {
    let cfa = place(rule.cfa, frame, 0);
    let cfa = if rule.cfa_is_stored { memory.word(cfa)? } else { cfa };
    if cfa <= frame.rsp && !rule.is_signal_frame {
        return None;
    }
    let restore =
        |saved: Option<Offset>, same| saved.map_or(Some(same), |saved| memory.word(place(saved, frame, cfa)));
    Some(Registers {
        rip: memory.word(place(rule.return_address?, frame, cfa))?,
        rsp: cfa,
        rbp: restore(rule.rbp, frame.rbp)?,
        rbx: restore(rule.rbx, frame.rbx)?,
    })
}

/// With no frame information: the nearest live word on the stack that a call could have pushed.
#[cold]
fn guess(frame: &Registers, memory: &impl StackMemory) -> Option<Rule> {
    let slots = (0..SEARCHED_WORDS).map(|index| frame.rsp.wrapping_add(8 * index));
    let mut words = slots.map_while(|slot| Some((slot, memory.word(slot)?)));
    // Generated code chains its frame pointers, but need not return to just after a call.
    let chained = frame.rbp.wrapping_add(8);
    let is_return_address =
        |slot, word| if slot == chained { memory.is_code(word) } else { follows_call(word, memory) };
    let could_be_code =
        |word: u64| word >> 16 != 0 && word >> 47 == 0 && word.abs_diff(frame.rsp) > 8 * SEARCHED_WORDS;
    let (slot, _) = words
        .find(|&(slot, word)| could_be_code(word) && memory.is_live(slot) && is_return_address(slot, word))?;
    if slot == chained {
        return Some(Rule::FRAME_POINTER);
    }
    // RBP may have been saved and reused. A caller's frame pointer points at a return address's neighbour.
    let is_frame_pointer = |value: u64| {
        value > slot
            && value - slot < 1 << 20
            && memory.word(value + 8).is_some_and(|word| follows_call(word, memory))
    };
    let pushed =
        (1..=6).map(|index| -8 * index).take_while(|&offset| slot.wrapping_add_signed(offset) >= frame.rsp);
    let mut pushed = pushed.filter(|_| !is_frame_pointer(frame.rbp));
    let rbp =
        pushed.find(|&offset| memory.word(slot.wrapping_add_signed(offset)).is_some_and(is_frame_pointer));
    Some(Rule {
        cfa: Offset(Base::Rsp, (slot - frame.rsp + 8) as i32),
        rbp: rbp.map(|offset| Offset(Base::Cfa, offset as i32 - 8)),
        ..Rule::ENTRY
    })
}

fn follows_call(address: u64, memory: &impl StackMemory) -> bool {
    const DIRECT: u8 = 0xe8;
    const INDIRECT: u8 = 0xff;
    let Some(code) = memory.is_code(address).then(|| memory.word(address.wrapping_sub(8))).flatten() else {
        return false;
    };
    let code = code.to_le_bytes();
    let is_indirect = |length: usize| code[8 - length] == INDIRECT && code[9 - length] >> 3 & 7 == 2;
    code[3] == DIRECT || [2, 3, 4, 6, 7].into_iter().any(is_indirect) || returns_from_signal(address, memory)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SymbolKind;

    const STACK: u64 = 1 << 40;

    /// Words from [`STACK`] up, with zeros below, so that any saved register can be read.
    struct Words(Vec<u64>);

    impl StackMemory for Words {
        fn word(&self, address: u64) -> Option<u64> {
            address.checked_sub(STACK).map_or(Some(0), |offset| self.0.get(offset as usize / 8).copied())
        }

        fn is_live(&self, _: u64) -> bool {
            true
        }

        fn is_code(&self, address: u64) -> bool {
            address < STACK
        }
    }

    #[test]
    fn the_plain_walk_finds_the_frames_of_the_general_one() {
        let (program, mut objects) = (std::env::current_exe().unwrap(), Objects::new(Default::default()));
        let object =
            (0..).find_map(|page| objects.map_code(&program, &program, page << 12, 1 << 32)).unwrap();
        let functions: Vec<_> = object
            .symbols()
            .filter(|symbol| symbol.kind == SymbolKind::Function && symbol.size > 0)
            .collect();
        let mut random = fastrand::Rng::with_seed(5);
        let mut word = || {
            let function = functions[random.usize(..functions.len())];
            if random.u8(..10) == 0 {
                STACK + 8 * random.u64(..4000)
            } else {
                function.address + random.u64(..function.size)
            }
        };
        let (memory, mut finished) = (Words((0..4000).map(|_| word()).collect()), 0);
        for start in 0..3000 {
            let registers =
                Registers { rip: word(), rsp: STACK + 8 * start, rbp: STACK + 8 * start + 64, rbx: 0 };
            let (mut general, mut plain) = (Vec::new(), Vec::new());
            objects.unwind(registers, &memory, |frame| {
                general.push((frame.site, frame.frame_address));
                general.len() < 6
            });
            let has_finished = objects.unwind_plainly(registers, &memory, |site, top| {
                plain.push((site, top));
                plain.len() < 6
            });
            assert!(
                if has_finished { general == plain } else { general.starts_with(&plain) },
                "{general:x?} {plain:x?}"
            );
            finished += u32::from(has_finished);
        }
        assert!(finished > 20, "{finished}");
    }
}
