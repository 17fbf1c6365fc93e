//! Helpers for the errors that an audit meets.

use std::io;

use rustix::io::Errno;

/// Turns "no such file" and "no such process" into a default value, because a
/// process, descriptor or link that has gone holds nothing.
pub(super) fn unless_gone<T: Default>(
    result: Result<T, impl Into<io::Error>>,
) -> io::Result<T> {
    let result = result.map_err(Into::into);
    match result.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::NOENT | Errno::SRCH)) => Ok(T::default()),
        _ => result,
    }
}

/// Returns a function that adds "cannot `action`" to an error's message.
pub(super) fn failed_to(action: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {action}: {error}"))
    }
}
