/// `bytes` unguessable bytes, in hexadecimal.
pub(crate) fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the operating system supplies random bytes");
    random.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A tag for one start of one process. It is short because every seat's path holds it.
pub(crate) fn new_owner_tag() -> String {
    random_hex(6)
}
