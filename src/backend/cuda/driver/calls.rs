//! The driver's functions that we call.
//!
//! They are declared here, because the bindings in cust return an enum that lacks the codes of newer drivers, and
//! receiving one of those would be undefined behaviour. cust links the library, and gives the other types.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;

pub use cust::sys::{CUdevice_attribute as CardAttribute, CUfunction_attribute as KernelAttribute};

use crate::backend::fault::{Fault, Result};

/// A context, module, kernel, stream or event. Any thread may use one.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Handle(usize);

/// A `CUresult`.
#[must_use]
#[repr(transparent)]
pub struct Status(u32);

impl Status {
    /// A failure says that we cannot do `action`.
    pub fn check(self, action: impl Display) -> Result<()> {
        let Self(code @ 1..) = self else { return Ok(()) };
        let mut text = std::ptr::null();
        let _ = cuGetErrorString(code, &mut text);
        // SAFETY: the driver has set `text` to a static C string, or left it null.
        let text = if text.is_null() { c"unknown" } else { unsafe { CStr::from_ptr(text) } };
        Err(Fault::Device(format!("cannot {action}: {} (CUDA error {code})", text.to_string_lossy())))
    }
}

// SAFETY: these are the declarations of cuda.h. Those marked safe take no handle, and write only through references.
unsafe extern "C" {
    pub safe fn cuInit(flags: u32) -> Status;
    safe fn cuGetErrorString(code: u32, text: &mut *const c_char) -> Status;
    pub safe fn cuDriverGetVersion(version: &mut i32) -> Status;
    pub safe fn cuDeviceGetCount(count: &mut i32) -> Status;
    pub safe fn cuDeviceGet(device: &mut i32, ordinal: i32) -> Status;
    pub fn cuDeviceGetName(name: *mut u8, length: i32, device: i32) -> Status;
    pub safe fn cuDeviceGetAttribute(value: &mut i32, attribute: CardAttribute, device: i32) -> Status;
    pub safe fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) -> Status;
    pub fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status;
    pub fn cuCtxSetCurrent(context: Handle) -> Status;

    pub fn cuModuleLoadData(module: &mut Handle, image: *const u8) -> Status;
    pub fn cuModuleUnload(module: Handle) -> Status;
    pub fn cuModuleGetFunction(kernel: &mut Handle, module: Handle, name: *const c_char) -> Status;
    pub fn cuFuncGetAttribute(value: &mut i32, attribute: KernelAttribute, kernel: Handle) -> Status;
    pub fn cuFuncSetAttribute(kernel: Handle, attribute: KernelAttribute, value: i32) -> Status;
    pub fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: &mut i32,
        kernel: Handle,
        threads: i32,
        shared: usize,
    ) -> Status;

    pub safe fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) -> Status;
    pub safe fn cuMemAlloc_v2(address: &mut u64, bytes: usize) -> Status;
    pub fn cuMemFree_v2(address: u64) -> Status;
    pub fn cuMemHostRegister_v2(start: usize, bytes: usize, flags: u32) -> Status;
    pub fn cuMemHostUnregister(start: usize) -> Status;
    pub fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle) -> Status;
    pub fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle) -> Status;
    pub fn cuMemsetD32Async(to: u64, word: u32, words: usize, stream: Handle) -> Status;

    pub safe fn cuStreamCreateWithPriority(stream: &mut Handle, flags: u32, priority: i32) -> Status;
    pub fn cuStreamDestroy_v2(stream: Handle) -> Status;
    pub fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status;
    pub safe fn cuEventCreate(event: &mut Handle, flags: u32) -> Status;
    pub fn cuEventDestroy_v2(event: Handle) -> Status;
    pub fn cuEventRecord(event: Handle, stream: Handle) -> Status;
    pub fn cuEventSynchronize(event: Handle) -> Status;
    pub fn cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle) -> Status;
    #[rustfmt::skip]
    pub fn cuLaunchKernel(
        kernel: Handle,
        blocks_x: u32,
        blocks_y: u32,
        blocks_z: u32,
        threads_x: u32,
        threads_y: u32,
        threads_z: u32,
        shared: u32,
        stream: Handle,
        arguments: *const *const c_void,
        extra: *const *const c_void,
    ) -> Status;
}
