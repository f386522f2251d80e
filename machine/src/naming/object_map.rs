//! Lays out the object around some undefined bits by member, for the HTML report.

use std::ops::Range;

use report::{MemberMap, ObjectMap};

use super::Named;
use super::context::Context;
use super::data::Object;

/// Only this many bytes around the ones that were used are drawn.
const WINDOW: u64 = 512;
/// A larger object is not mapped, since its undefined bytes would have to be counted.
const LARGEST: u64 = 64 << 10;
const MOST_MEMBERS: usize = 64;
/// Records within records are opened up to this depth.
const DEEPEST: u32 = 3;

impl Context<'_> {
    /// `first` is the address of the byte that holds the probe's first bit, and `bit` is that bit's place in it.
    pub fn object_map(&self, named: Option<&Named>, first: u64, bit: i64) -> Option<ObjectMap> {
        let typed = named.and_then(|named| named.surroundings.as_ref()).and_then(|(object, bits)| {
            let start = first.checked_add_signed((bit + bits.start).div_euclid(8))?;
            Some((Some(object), start, bits.end.abs_diff(bits.start).div_ceil(8)))
        });
        let (object, start, size) =
            typed.or_else(|| self.block(first).map(|block| (None, block.start, block.size)))?;
        let shadow = Some(size).filter(|&size| size <= LARGEST).map(|size| self.shadow_bytes(start, size))?;
        let used = first.checked_sub(start).filter(|&used| used < shadow.len() as u64)?;
        let name = object.map_or("the heap block".into(), |object| object.expression.to_string());
        let type_name = object.and_then(|object| object.of_type.name());

        let mut members = Vec::new();
        object.into_iter().for_each(|object| self.add_members(object, 0, DEEPEST, &mut members));
        if members.is_empty() {
            members.push(member(Some(name.clone()), type_name.clone(), 0..size));
        }
        members.sort_by_key(|member| member.bytes.start);
        // A library's type may have members that its layout leaves out.
        let is_complete = object.is_none_or(|object| self.layout(object.of_type).is_complete);
        let mut members = if is_complete { with_padding(members, size) } else { members };
        let position = members.iter().position(|member| member.bytes.contains(&used)).unwrap_or(0);
        members.drain(
            ..position.saturating_sub(MOST_MEMBERS / 2).min(members.len().saturating_sub(MOST_MEMBERS)),
        );
        members.truncate(MOST_MEMBERS);
        for member in &mut members {
            let bytes = shadow.get(member.bytes.start as usize..member.bytes.end.min(size) as usize);
            member.undefined_bytes =
                bytes.unwrap_or_default().iter().filter(|&&bits| bits != 0).count() as u64;
        }
        let shadow_start = used.saturating_sub(WINDOW / 2).min(size.saturating_sub(WINDOW));
        let window = shadow.iter().skip(shadow_start as usize).take(WINDOW as usize);
        let shadow = window.map(|bits| format!("{bits:02x}")).collect();
        Some(ObjectMap { name, type_name, size, used, members, shadow_start, shadow })
    }

    fn add_members(&self, object: &Object, offset: u64, depth: u32, members: &mut Vec<MemberMap>) {
        let layout = self.layout(object.of_type);
        for field in layout.fields.iter().filter(|field| self.has_field(object, field) != Some(false)) {
            let (inner, count) = (object.field(field), members.len());
            let bytes = offset.saturating_add(field.bits.start / 8)
                ..offset.saturating_add(field.bits.end.div_ceil(8));
            if depth > 0 && count < 16 * MOST_MEMBERS && self.layout(inner.of_type).is_complete {
                self.add_members(&inner, bytes.start, depth - 1, members);
            }
            if members.len() == count && !bytes.is_empty() {
                members.push(member(Some(inner.expression.to_string()), inner.of_type.name(), bytes));
            }
        }
    }
}

fn member(name: Option<String>, type_name: Option<String>, bytes: Range<u64>) -> MemberMap {
    MemberMap { name, type_name, bytes, undefined_bytes: 0 }
}

/// Adds a nameless member for each gap.
fn with_padding(members: Vec<MemberMap>, size: u64) -> Vec<MemberMap> {
    let (mut all, mut end) = (Vec::new(), 0);
    for next in members {
        all.extend((end < next.bytes.start).then(|| member(None, None, end..next.bytes.start)));
        end = end.max(next.bytes.end);
        all.push(next);
    }
    all.extend((end < size).then(|| member(None, None, end..size)));
    all
}
