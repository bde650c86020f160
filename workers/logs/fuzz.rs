//! Runs a fuzz target, which is a test whose name begins with `fuzz_`. `tests/fuzz` builds and starts them.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::OnceLock;

type Target = fn(&[u8]);

/// An ordinary test build tries only the seeds.
pub(crate) fn run(seeds: &[impl AsRef<[u8]>], target: Target) {
    seeds.iter().for_each(|seed| target(seed.as_ref()));
    if cfg!(fuzzing) {
        let corpus = std::env::var("FUZZ_CORPUS").expect("tests/fuzz sets FUZZ_CORPUS");
        for (number, seed) in seeds.iter().enumerate() {
            std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
        let flags = std::env::var("FUZZ_FLAGS").unwrap_or_default();
        libfuzzer(["fuzz", &corpus].into_iter().chain(flags.lines()), target);
    }
}

/// The first line of an input, and the rest, as text.
pub(crate) fn split(input: &[u8]) -> (String, String) {
    let text = String::from_utf8_lossy(input);
    let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
    (first.to_owned(), rest.to_owned())
}

fn libfuzzer<'a>(arguments: impl Iterator<Item = &'a str>, target: Target) {
    type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *mut *mut c_char, callback: Callback) -> c_int;
    }
    static TARGET: OnceLock<Target> = OnceLock::new();

    /// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
    unsafe extern "C" fn callback(data: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes an allocation of this length, even for an empty input.
        TARGET.wait()(unsafe { std::slice::from_raw_parts(data, length) });
        0
    }

    TARGET.set(target).expect("only one target runs in a process");
    let mut arguments: Vec<_> = arguments.map(|argument| CString::new(argument).unwrap().into_raw()).collect();
    let (mut count, mut first) = (arguments.len() as c_int, arguments.as_mut_ptr());
    // SAFETY: the arguments are C strings that are never freed, and the list outlives the call.
    assert_eq!(unsafe { LLVMFuzzerRunDriver(&raw mut count, &raw mut first, callback) }, 0);
}
