//! What crosses between C and Rust: statuses, bytes, strings and pointers.

use std::ffi::{CStr, CString, c_char};

use crate::error::{Error, Result, unwinding};

/// How a call ended. Later versions may add values, so treat an unknown one as a failure.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingproverStatus {
    /// Success.
    Ok = 0,
    /// The job has not finished yet, and goes on.
    Pending = 1,
    /// An argument is malformed, or what the input claims is not true.
    BadInput = 2,
    /// Some sectors of a PoSt have vanilla proofs that do not hold. The message lists them.
    BadSectors = 3,
    /// A setting has a value that cannot be used.
    BadSetting = 4,
    /// A parameter file is missing, damaged or made for another circuit.
    Parameters = 5,
    /// The work can never fit in the memory that the engine may use.
    Memory = 6,
    /// A card or its driver failed, or is missing.
    Device = 7,
    /// The operating system refused an operation on a file.
    Io = 8,
    /// A proof does not verify.
    Unverified = 9,
    /// The job was cancelled, or its engine was shut down or freed.
    Cancelled = 10,
    /// A fault of the library.
    Internal = 11,
    /// The job's deadline passed.
    Expired = 12,
}

/// Bytes that the caller owns. They need to live only until the call returns.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RingproverBytes {
    /// May be NULL if `length` is 0.
    pub data: *const u8,
    /// The number of bytes.
    pub length: usize,
}

/// Bytes that the library made. Release them with `ringprover_buffer_free`.
#[derive(Default)]
#[repr(C)]
pub struct RingproverBuffer {
    /// NULL if the call that was to fill the buffer did not succeed.
    pub data: *mut u8,
    /// The number of bytes.
    pub length: usize,
}

impl From<Vec<u8>> for RingproverBuffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { length: bytes.len(), data: Box::into_raw(bytes.into_boxed_slice()).cast() }
    }
}

fn status(error: &Error) -> RingproverStatus {
    match error {
        Error::Input(_) => RingproverStatus::BadInput,
        Error::BadSectors { .. } => RingproverStatus::BadSectors,
        Error::Config { .. } => RingproverStatus::BadSetting,
        Error::Parameters { .. } => RingproverStatus::Parameters,
        Error::Memory { .. } => RingproverStatus::Memory,
        Error::Device(_) => RingproverStatus::Device,
        Error::Io { .. } => RingproverStatus::Io,
        Error::Unverified(_) => RingproverStatus::Unverified,
        Error::Cancelled => RingproverStatus::Cancelled,
        Error::Expired => RingproverStatus::Expired,
        Error::Internal(_) => RingproverStatus::Internal,
    }
}

/// Runs `call`, and turns its panic into an error.
pub fn catch<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    unwinding(call).map_err(Error::Internal)?
}

/// Runs an entry point's body, and turns its error or its panic into a status and a message.
///
/// # Safety
/// `message` is null or can be written.
pub unsafe fn guard(message: *mut *mut c_char, call: impl FnOnce() -> Result<()>) -> RingproverStatus {
    let result = catch(call);
    if !message.is_null() {
        let text = result.as_ref().err().map_or(std::ptr::null_mut(), |error| c_string(&error.to_string()).into_raw());
        // SAFETY: the caller vouches for the pointer, and it is not null.
        unsafe { message.write(text) };
    }
    result.map_or_else(|error| status(&error), |()| RingproverStatus::Ok)
}

/// Text may quote an input, and so hold a zero byte.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

fn null(name: &str) -> Error {
    Error::Input(format!("`{name}` is NULL"))
}

/// Clears a result's place, so that the caller may free it whatever happens next.
///
/// # Safety
/// `pointer` is null or can be written for `'a`.
pub unsafe fn output<'a, T: Default>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller vouches for the pointer. It is initialised before it becomes a reference.
    unsafe {
        pointer.write(T::default());
        Ok(&mut *pointer)
    }
}

/// # Safety
/// `pointer` is null or points to a `T` that lives for `'a`.
pub unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// # Safety
/// `data` is null or points to `length` items that live for `'a`.
pub unsafe fn slice<'a, T>(data: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    match length {
        0 => Ok(&[]),
        _ if data.is_null() => Err(null(name)),
        _ if length > isize::MAX as usize / size_of::<T>() => {
            Err(Error::Input(format!("`{name}` has a negative length")))
        }
        // SAFETY: the caller vouches for the pointer and the length.
        _ => Ok(unsafe { std::slice::from_raw_parts(data, length) }),
    }
}

/// # Safety
/// `pointer` is null or points to a terminated string that lives for `'a`.
pub unsafe fn string<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller vouches for the pointer.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| Error::Input(format!("`{name}` is not UTF-8")))
}

/// Drops a handle.
///
/// # Safety
/// `pointer` is null, or came from `Box::into_raw` and is not used again.
pub unsafe fn release<T: ?Sized>(pointer: *mut T) {
    if !pointer.is_null() {
        // SAFETY: the caller vouches for the pointer.
        let handle = unsafe { Box::from_raw(pointer) };
        // A destructor has no way to report a failure.
        let _ = unwinding(|| drop(handle));
    }
}

/// Frees a message or another string that the library made. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: every string that the library hands out comes from `CString::into_raw`.
        drop(unsafe { CString::from_raw(string) });
    }
}

/// Frees a buffer's bytes and empties it. NULL and an empty buffer are allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringprover_buffer_free(buffer: *mut RingproverBuffer) {
    // SAFETY: the buffer is as the library left it: empty, or the parts of a boxed slice.
    unsafe {
        if let Some(RingproverBuffer { data, length }) = buffer.as_mut().map(std::mem::take) {
            release(std::ptr::slice_from_raw_parts_mut(data, length));
        }
    }
}
