//! Draws an object's bytes by member, and an access beside its block.

use std::fmt::{self, Write};
use std::ops::Range;

use super::{Escaped, Page};
use crate::error::ObjectMap;
use crate::finding::BlockAccess;
use crate::summary::counted;

/// A longer member is drawn in part.
const MOST_CELLS: u64 = 64;

impl ObjectMap {
    /// The undefined bits of a byte, if it is among those that were kept.
    fn shadow_at(&self, offset: u64) -> Option<u8> {
        let at = usize::try_from(offset.checked_sub(self.shadow_start)?).ok()?.checked_mul(2)?;
        u8::from_str_radix(self.shadow.get(at..at.checked_add(2)?)?, 16).ok()
    }
}

impl Page<'_> {
    pub(super) fn object(&mut self, object: &ObjectMap) -> fmt::Result {
        let type_name = object.type_name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
        write!(
            self.html,
            "<h2>The bytes of <code>{}</code> ({}{})</h2><div class=\"scroll\"><table class=\"object\">\
             <tr><th>Offset</th><th>Member</th><th>Type</th><th>Bytes</th><th>State</th></tr>",
            Escaped(&object.name),
            Escaped(type_name),
            counted(object.size, "byte")
        )?;
        for member in &object.members {
            let (bytes, is_used) = (&member.bytes, member.bytes.contains(&object.used));
            write!(
                self.html,
                "<tr{}><td>{}</td><td>{}</td><td>{}</td><td>",
                if is_used { " class=\"used\"" } else { "" },
                bytes.start,
                member.name.as_ref().map_or("<i>padding</i>".into(), |name| Escaped(name).to_string()),
                Escaped(member.type_name.as_deref().unwrap_or_default()),
            )?;
            self.member_cells(object, bytes)?;
            let size = bytes.end.saturating_sub(bytes.start);
            let state = match member.undefined_bytes {
                0 => "defined".into(),
                undefined
                    if undefined == size && object.shadow_at(bytes.start).is_none_or(|bits| bits == 0xff) =>
                {
                    "undefined".into()
                }
                _ if size == 1 => "partly undefined".into(),
                undefined => format!("{undefined} of {size} bytes undefined"),
            };
            write!(
                self.html,
                "</td><td>{state}{}</td></tr>",
                if is_used { ", <b>used here</b>" } else { "" }
            )?;
        }
        writeln!(
            self.html,
            "</table></div><p class=\"legend\"><i class=\"cell\"></i> defined <i class=\"cell undefined\"></i> undefined \
             <i class=\"cell partly\"></i> some bits undefined</p>"
        )
    }

    fn member_cells(&mut self, object: &ObjectMap, bytes: &Range<u64>) -> fmt::Result {
        let is_far_in = bytes.contains(&object.used) && object.used - bytes.start >= MOST_CELLS;
        let start = if is_far_in { object.used - MOST_CELLS / 2 } else { bytes.start };
        let mut end = start;
        self.html += if is_far_in { "&hellip;" } else { "" };
        while let Some(bits) = object.shadow_at(end).filter(|_| end < bytes.end && end - start < MOST_CELLS) {
            let (class, state) = match bits {
                0 => ("", "defined".into()),
                0xff => (" undefined", "undefined".into()),
                _ => (" partly", format!("undefined bits {bits:#04x}")),
            };
            write!(self.html, "<i class=\"cell{class}\" title=\"byte {end}: {state}\"></i>")?;
            end = end.saturating_add(1);
        }
        self.html += if end < bytes.end { "&hellip;" } else { "" };
        Ok(())
    }

    pub(super) fn access(&mut self, access: &BlockAccess) -> fmt::Result {
        let (offset, size) = (i128::from(access.offset), i128::from(access.size.min(MOST_CELLS)));
        let (block, touched) = (0..i128::from(access.block_size), offset..offset + size);
        // All of a small block, or else the bytes around the access.
        let window =
            (offset - 24).max(offset.min(0) - 4)..(touched.end + 24).min(touched.end.max(block.end) + 4);
        let (state, class) = if access.is_freed { ("freed", " freed") } else { ("live", "") };
        write!(
            self.html,
            "<h2>The access, at offset {offset} of a {state} block of {}</h2><p class=\"strip\">{}",
            counted(access.block_size, "byte"),
            if window.start > 0 { "&hellip;" } else { "" }
        )?;
        for at in window.clone() {
            let class = if block.contains(&at) { class } else { " outside" };
            let mark = if touched.contains(&at) { " touched" } else { "" };
            write!(self.html, "<i class=\"cell{class}{mark}\" title=\"offset {at}\"></i>")?;
        }
        writeln!(
            self.html,
            "{}</p><p class=\"legend\"><i class=\"cell{class}\"></i> the block <i class=\"cell outside\"></i> outside it \
             <i class=\"cell outside touched\"></i> accessed</p>",
            if window.end < block.end { "&hellip;" } else { "" }
        )
    }
}
