//! The segments that Linux gives a 64-bit process. All of them start at zero.

/// The selectors in ES, CS, SS, DS, FS and GS when a program starts.
pub const FIRST_SELECTORS: [u16; 6] = [0, CODE, DATA, 0, 0, 0];
pub const CODE: u16 = 0x33;
pub const CODE_32: u16 = 0x23;
pub const DATA: u16 = 0x2b;
/// Its limit is the number of the processor.
const PROCESSOR: u16 = 0x7b;

#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    /// As `lar` gives them.
    pub rights: u32,
    pub limit: u32,
    pub writable: bool,
}

/// The descriptor that a selector names, if a program may see it. Each of them is readable.
pub fn descriptor(selector: u16) -> Option<Descriptor> {
    let (rights, limit) = match selector | 3 {
        CODE => (0xaf_fb00, u32::MAX),
        CODE_32 => (0xcf_fb00, u32::MAX),
        DATA => (0xcf_f300, u32::MAX),
        PROCESSOR => (0x40_f500, 0),
        _ => return None,
    };
    Some(Descriptor { rights, limit, writable: selector | 3 == DATA })
}
