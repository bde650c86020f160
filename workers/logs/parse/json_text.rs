//! Writes JSON's strings and keys, a block of bytes at a time.
//!
//! Most values are short. For them, copying a whole block and dropping its end is much faster than an exact copy.

use std::ops::{Deref, Range};

const BLOCK: usize = 16;

/// `"name":`
#[derive(Default, PartialEq)]
pub(super) struct Key {
    text: Box<[u8]>,
    start: [u8; 2 * BLOCK],
}

pub(super) fn key(name: &str) -> Key {
    let mut text = Vec::new();
    write_string(&mut text, name);
    text.push(b':');
    Key { start: padded(&text), text: text.into() }
}

impl Key {
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        if self.len() <= self.start.len() { append(out, &self.start, self.len()) } else { out.extend_from_slice(self) }
    }
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.text
    }
}

pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    write_part(out, text, 0..text.len());
}

/// Appends some characters of `text` as a string. The text after them only fills the last block.
#[inline(always)]
pub(super) fn write_part(out: &mut Vec<u8>, text: &str, Range { start: mut at, end }: Range<usize>) {
    let text = text.as_bytes();
    out.push(b'"');
    let mut spare;
    loop {
        let block = match text[at..].first_chunk() {
            Some(block) => block,
            None => {
                spare = last_block(text, at).to_le_bytes();
                &spare
            }
        };
        let special = special_bytes(block);
        if special == 0 && end - at > BLOCK {
            out.extend_from_slice(block);
            at += BLOCK;
            continue;
        }
        let plain = special.trailing_zeros() as usize;
        if plain >= end - at {
            append(out, block, end - at);
            return out.push(b'"');
        }
        append(out, block, plain);
        write_escape(out, text[at + plain]);
        at += plain + 1;
    }
}

/// A bit for each byte that needs an escape. The compiler does not find these instructions by itself.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn special_bytes(block: &[u8; BLOCK]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the load reads exactly `block`, at any alignment.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let control = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
        let quote = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslash = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        _mm_movemask_epi8(_mm_or_si128(control, _mm_or_si128(quote, backslash))) as u32
    }
}

/// The same, eight bytes at a time. Only the lowest bit is sure to be right, and no other is used.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn special_bytes(block: &[u8; BLOCK]) -> u32 {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let in_word = |word: u64| {
        // A subtraction borrows into a byte's top bit if the byte was below what is subtracted.
        let below = |flipped: u8, limit: u64| (word ^ (EACH * u64::from(flipped))).wrapping_sub(EACH * limit);
        let flags = ((below(0, 0x20) | below(b'"', 1) | below(b'\\', 1)) & !word) >> 7 & EACH;
        (flags.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    let bytes = u128::from_le_bytes(*block);
    in_word(bytes as u64) | in_word((bytes >> 64) as u64) << 8
}

#[inline(always)]
fn write_escape(out: &mut Vec<u8>, byte: u8) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        _ => {
            let low = b"0123456789abcdef"[usize::from(byte % 16)];
            return out.extend_from_slice(&[b'\\', b'u', b'0', b'0', b'0' + byte / 16, low]);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

#[inline(always)]
fn append<const N: usize>(out: &mut Vec<u8>, block: &[u8; N], length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(block);
    out.truncate(end);
}

/// The bytes from `at` on, which are fewer than a block, and then zeros.
#[inline]
fn last_block(text: &[u8], at: usize) -> u128 {
    let Some(last) = text.last_chunk() else { return u128::from_le_bytes(padded(&text[at..])) };
    let surplus = (at + BLOCK - text.len()) as u32;
    u128::from_le_bytes(*last).unbounded_shr(8 * surplus)
}

fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let (mut block, length) = ([0; N], text.len().min(N));
    block[..length].copy_from_slice(&text[..length]);
    block
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &str = r#"[a-z ]{0,40}["\\\x00-\x20é\x7fa]{0,5}[a-z ]{0,20}"#;

    proptest! {
        #[test]
        fn any_part_of_a_text_is_read_back(before in ".{0,9}", part in TEXT, after in prop_oneof!["", TEXT]) {
            let mut out = vec![b'{'];
            key(&part).write(&mut out);
            write_part(&mut out, &format!("{before}{part}{after}"), before.len()..before.len() + part.len());
            out.push(b'}');
            prop_assert_eq!(serde_json::from_slice::<serde_json::Value>(&out).unwrap(), serde_json::json!({&part: part}));
        }
    }
}
