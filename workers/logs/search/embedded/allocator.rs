//! Gives freed memory back to the system.

/// Commits and merges run on whichever thread is free, and glibc would keep what each has freed in an arena of its own.
pub(super) fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature, and the call is sound from any thread with any argument.
        unsafe extern "C" {
            safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
