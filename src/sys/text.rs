//! The encodings in which editors and shells save text.

/// How a text's characters are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextEncoding {
    /// Also any code page that agrees with ASCII.
    Utf8,
    /// What Windows calls Unicode.
    Utf16 {
        /// Whether a unit's high byte comes first.
        big_endian: bool,
    },
    /// PowerShell's `-Encoding UTF32`.
    Utf32 {
        /// Whether a unit's high byte comes first.
        big_endian: bool,
    },
}

impl TextEncoding {
    /// Tells from a text's first eight bytes: by its byte-order mark, or by the zeros round two ASCII characters.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [0xff, 0xfe, 0, 0, ..] | [1..=0x7f, 0, 0, 0, 1..=0x7f, 0, 0, 0, ..] => Self::Utf32 { big_endian: false },
            [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=0x7f, 0, 0, 0, 1..=0x7f, ..] => Self::Utf32 { big_endian: true },
            [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..] => Self::Utf16 { big_endian: false },
            [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => Self::Utf16 { big_endian: true },
            _ => Self::Utf8,
        }
    }

    /// Appends the text to `out` in UTF-8. Returns the bytes at its end that are only part of a character.
    /// UTF-8 is passed on unchecked, and in the others a damaged character becomes U+FFFD.
    pub fn convert<'a>(self, text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        let mut put = |character: Option<char>| match character.unwrap_or(char::REPLACEMENT_CHARACTER) {
            ascii @ ..='\x7f' => out.push(ascii as u8),
            other => out.extend(other.encode_utf8(&mut [0; 4]).bytes()),
        };
        match self {
            Self::Utf8 => {
                out.extend_from_slice(text);
                &[]
            }
            Self::Utf16 { big_endian } => {
                let unit = |&bytes| if big_endian { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) };
                let units = text.as_chunks().0;
                let whole = units.len() - usize::from(matches!(units.last().map(unit), Some(0xd800..0xdc00)));
                char::decode_utf16(units[..whole].iter().map(unit)).for_each(|character| put(character.ok()));
                &text[2 * whole..]
            }
            Self::Utf32 { big_endian } => {
                let unit = |&bytes| if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) };
                let (units, rest) = text.as_chunks();
                units.iter().map(unit).map(char::from_u32).for_each(put);
                rest
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_found_and_converted_in_two_pieces(text in "(\u{feff}|[ -~])[ -~]\\PC*", cut: prop::sample::Index) {
            let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
            let utf32 = |unit: fn(u32) -> [u8; 4]| text.chars().map(u32::from).flat_map(unit).collect();
            let wide = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), utf32(u32::to_le_bytes), utf32(u32::to_be_bytes)];
            for bytes in wide.into_iter().chain([text.clone().into_bytes()]) {
                let (encoding, (front, back), mut out) = (TextEncoding::of(&bytes), bytes.split_at(cut.index(bytes.len())), Vec::new());
                let back = [encoding.convert(front, &mut out), back].concat();
                prop_assert!(encoding.convert(&back, &mut out).is_empty());
                prop_assert_eq!(out, text.as_bytes());
            }
        }
    }
}
