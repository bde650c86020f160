//! The calls into PCRE2. The `pcre2` crate offers no match limit, no callouts and no direct entry to the JIT.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use pcre2_sys::*;

use super::RegexError;

/// The offset of a group that took no part in a match.
pub(super) const UNSET: usize = usize::MAX;

const MAX_GROUPS: u32 = 2000;

/// Address space for backtracking, on each thread. Only the part that a match reaches takes memory.
const STACK_BYTES: usize = 32 << 20;

/// A callout costs one step, and so does moving over this many bytes.
const BYTES_PER_STEP: usize = 32;

/// A match that ended without an answer.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum MatchError {
    #[error("it backtracks too much on this text; anchor it, or make its repeats more specific")]
    Budget,
    #[error("{0}")]
    Engine(String),
}

pub(super) enum Budget {
    /// Steps from each starting position, as PCRE2 counts them.
    PerStart(usize),
    /// Steps in all, as the program's callouts count them.
    Total(usize),
}

pub(super) struct Program {
    code: NonNull<pcre2_code_8>,
    /// Whether it has machine code. That is made at the first match, since most programs are only validated.
    jit: OnceLock<bool>,
}

// SAFETY: compiled code is written to only while `jit` is set, which every match waits for, and PCRE2 lets any number
// of threads match with it.
unsafe impl Send for Program {}
// SAFETY: as above.
unsafe impl Sync for Program {}

impl Program {
    /// Compiles a pattern in which `.` matches anything and `^` and `$` match at line feeds.
    pub fn new(pattern: &str, unicode: bool) -> Result<Self, RegexError> {
        let pattern = format!("(*LF){pattern}");
        let options = PCRE2_DOTALL | PCRE2_MULTILINE | if unicode { PCRE2_UTF | PCRE2_UCP } else { 0 };
        let (mut error, mut offset, mut groups) = (0, 0, 0_u32);
        // SAFETY: the pattern is valid for its length, and the other pointers are to live locals.
        let code = unsafe {
            pcre2_compile_8(pattern.as_ptr(), pattern.len(), options, &mut error, &mut offset, ptr::null_mut())
        };
        let code = NonNull::new(code).ok_or_else(|| match error as u32 {
            PCRE2_ERROR_PATTERN_TOO_LARGE | PCRE2_ERROR_PATTERN_TOO_COMPLICATED => RegexError::TooLarge,
            _ => RegexError::Engine(message(error)),
        })?;
        // SAFETY: the code is valid and not yet shared, and this query writes one `u32`.
        unsafe { pcre2_pattern_info_8(code.as_ptr(), PCRE2_INFO_CAPTURECOUNT, (&raw mut groups).cast()) };
        let program = Self { code, jit: OnceLock::new() };
        if groups > MAX_GROUPS {
            return Err(RegexError::Engine(format!("the pattern has more than {MAX_GROUPS} captures")));
        }
        Ok(program)
    }

    #[cfg(test)]
    pub fn use_interpreter(&mut self) {
        self.jit = false.into();
    }

    /// Searches `text` from a character boundary. A match leaves the start and end of each group in `offsets`.
    pub fn run(&self, text: &str, from: usize, budget: Budget, offsets: &mut Vec<usize>) -> Result<bool, MatchError> {
        assert!(text.is_char_boundary(from));
        // Empty text can have the address 1, and the JIT steps back from it before it checks a lookbehind's bounds.
        let text = if text.is_empty() { &" "[..0] } else { text };
        let (limit, mut counter) = match budget {
            Budget::PerStart(steps) => (steps, StepCounter { left: 0, position: from }),
            // PCRE2's own limit stays on, for a pattern that branches without repeating.
            Budget::Total(steps) => (steps.saturating_mul(8), StepCounter { left: steps, position: from }),
        };
        // SAFETY: the code is valid, and no match uses it until this has returned.
        let jit = self.jit.get_or_init(|| unsafe { pcre2_jit_compile_8(self.code.as_ptr(), PCRE2_JIT_COMPLETE) == 0 });
        // Hosts that forbid executable memory get the interpreter.
        let run = if *jit { pcre2_jit_match_8 } else { pcre2_match_8 };
        let options = PCRE2_NO_UTF_CHECK | if *jit { 0 } else { PCRE2_NO_JIT };
        // SAFETY: a `str` is the valid UTF-8 that PCRE2 is told to assume. The buffers belong to this thread and have
        // room for every group, `counter` outlives the call, and a positive result counts the pairs written.
        BUFFERS.with_borrow_mut(|buffers| unsafe {
            pcre2_set_match_limit_8(buffers.context, limit.try_into().unwrap_or(u32::MAX));
            pcre2_set_callout_8(buffers.context, count_steps, (&raw mut counter).cast());
            let code = self.code.as_ptr();
            match run(code, text.as_ptr(), text.len(), from, options, buffers.data, buffers.context) {
                pairs @ 1.. => {
                    offsets.clear();
                    let found = pcre2_get_ovector_pointer_8(buffers.data);
                    offsets.extend_from_slice(std::slice::from_raw_parts(found, 2 * pairs as usize));
                    Ok(true)
                }
                PCRE2_ERROR_NOMATCH => Ok(false),
                PCRE2_ERROR_MATCHLIMIT | PCRE2_ERROR_CALLOUT | PCRE2_ERROR_JIT_STACKLIMIT => Err(MatchError::Budget),
                error => Err(MatchError::Engine(message(error))),
            }
        })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this value owns the code.
        unsafe { pcre2_code_free_8(self.code.as_ptr()) }
    }
}

fn message(error: c_int) -> String {
    let mut buffer = [0; 256];
    // SAFETY: PCRE2 writes no more than the length that it is given.
    let length = unsafe { pcre2_get_error_message_8(error, buffer.as_mut_ptr(), buffer.len()) };
    String::from_utf8_lossy(&buffer[..length.max(0) as usize]).into_owned()
}

struct StepCounter {
    left: usize,
    position: usize,
}

/// The start of `pcre2_callout_block`, which `pcre2-sys` does not bind. PCRE2 only ever adds to its end.
#[repr(C)]
struct CalloutBlock {
    _counts: [u32; 4],
    _pointers: [*const c_void; 3],
    _subject_length: usize,
    _start_match: usize,
    current_position: usize,
}

type Callout = unsafe extern "C" fn(*const CalloutBlock, *mut c_void) -> c_int;

unsafe extern "C" {
    fn pcre2_set_callout_8(context: *mut pcre2_match_context_8, callout: Callout, data: *mut c_void) -> c_int;
}

unsafe extern "C" fn count_steps(block: *const CalloutBlock, counter: *mut c_void) -> c_int {
    // SAFETY: PCRE2 passes its own block, and the counter that `run` gave it.
    let (position, counter) = unsafe { ((*block).current_position, &mut *counter.cast::<StepCounter>()) };
    counter.left = counter.left.saturating_sub(1 + position.abs_diff(counter.position) / BYTES_PER_STEP);
    counter.position = position;
    if counter.left == 0 { PCRE2_ERROR_CALLOUT } else { 0 }
}

struct MatchBuffers {
    data: *mut pcre2_match_data_8,
    context: *mut pcre2_match_context_8,
    stack: *mut pcre2_jit_stack_8,
}

thread_local!(static BUFFERS: RefCell<MatchBuffers> = RefCell::new(MatchBuffers::new()));

impl MatchBuffers {
    fn new() -> Self {
        // SAFETY: null selects the default allocator. A null stack, where there is no JIT, selects the default too.
        unsafe {
            let data = pcre2_match_data_create_8(MAX_GROUPS + 1, ptr::null_mut());
            let context = pcre2_match_context_create_8(ptr::null_mut());
            assert!(!data.is_null() && !context.is_null(), "out of memory");
            let stack = pcre2_jit_stack_create_8(32 << 10, STACK_BYTES, ptr::null_mut());
            pcre2_jit_stack_assign_8(context, None, stack.cast());
            Self { data, context, stack }
        }
    }
}

impl Drop for MatchBuffers {
    fn drop(&mut self) {
        // SAFETY: this value owns all three.
        unsafe {
            pcre2_match_data_free_8(self.data);
            pcre2_match_context_free_8(self.context);
            pcre2_jit_stack_free_8(self.stack);
        }
    }
}
