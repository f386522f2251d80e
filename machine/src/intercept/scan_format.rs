//! What the conversions of a `scanf` format store.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stored {
    /// At least this many.
    Bytes(u64),
    /// A string with its terminator.
    Text,
}

fn take_while<'a>(text: &mut &'a [u8], is_taken: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|byte| is_taken(byte)).count());
    *text = rest;
    taken
}

/// The conversions that count towards the result, each with the position of its pointer among the
/// variable arguments. The list ends at anything unusual.
pub(super) fn conversions(mut format: &[u8]) -> Vec<(u64, Stored)> {
    let (mut found, mut pointers) = (Vec::new(), 0..);
    loop {
        take_while(&mut format, |&byte| byte != b'%');
        format.split_off_first();
        let is_assigned = take_while(&mut format, |&byte| byte == b'*').is_empty();
        let width = take_while(&mut format, u8::is_ascii_digit);
        let length = take_while(&mut format, |byte| b"hlLqjztm".contains(byte));
        let Some(&letter) = format.split_off_first() else { return found };
        if letter == b'[' {
            // The set's first member may be a bracket.
            format = format.strip_prefix(b"^").unwrap_or(format);
            format.split_off_first();
            take_while(&mut format, |&byte| byte != b']');
        }
        let stored = match (letter, length) {
            (b'%', _) => continue,
            (b'n', _) => None,
            (b's' | b'[', b"") => Some(Stored::Text),
            (b'c', b"") => Some(Stored::Bytes(
                str::from_utf8(width).ok().and_then(|width| width.parse().ok()).unwrap_or(1),
            )),
            // These store wide characters, or a pointer to a new block.
            (b's' | b'[' | b'c' | b'S' | b'C', _) => Some(Stored::Bytes(4)),
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', b"hh") => Some(Stored::Bytes(1)),
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', b"h") => Some(Stored::Bytes(2)),
            (
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'a' | b'e' | b'f' | b'g' | b'A' | b'E' | b'F'
                | b'G',
                _,
            ) => Some(Stored::Bytes(if length.is_empty() { 4 } else { 8 })),
            (b'p', _) => Some(Stored::Bytes(8)),
            _ => return found,
        };
        if is_assigned {
            found.extend(pointers.next().zip(stored));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stored::{Bytes, Text};
    use super::*;

    #[test]
    fn conversions_are_paired_with_their_pointers() {
        assert_eq!(conversions(b"%d%% %*s%n %7s"), [(0, Bytes(4)), (2, Text)]);
        assert_eq!(
            conversions(b"%[]%d]%[^]%]%hhx%3c%lf"),
            [(0, Text), (1, Text), (2, Bytes(1)), (3, Bytes(3)), (4, Bytes(8))]
        );
        assert_eq!(conversions(b"%ms %hd %2$s %s"), [(0, Bytes(4)), (1, Bytes(2))]);
        assert_eq!(conversions(b"no conversion %"), []);
    }
}
