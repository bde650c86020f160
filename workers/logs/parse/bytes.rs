//! Looks through text a block at a time, in a form that the compiler turns into vector instructions.

/// Whether any byte is `wanted`, which should be a test with no branches.
#[inline]
pub(super) fn any_byte(text: &[u8], wanted: impl Fn(u8) -> bool + Copy) -> bool {
    in_blocks::<16>(text, wanted)
        .or_else(|| in_blocks::<8>(text, wanted))
        .unwrap_or_else(|| text.iter().any(|byte| wanted(*byte)))
}

/// The last block overlaps the one before it, so no odd bytes are left. Text shorter than a block gets no answer.
#[inline]
fn in_blocks<const N: usize>(text: &[u8], wanted: impl Fn(u8) -> bool) -> Option<bool> {
    let in_block = |block: &[u8; N]| block.iter().fold(false, |found, byte| found | wanted(*byte));
    Some(in_block(text.last_chunk()?) || text.as_chunks().0.iter().any(in_block))
}
