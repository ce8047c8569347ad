//! Misuse. The C and Go examples cover the calls that succeed.

use std::ffi::{CStr, c_char};
use std::ptr::{dangling_mut, null, null_mut};

use super::boundary::*;
use super::engine::*;
use super::input::*;
use crate::Error;

/// The status and the message of a call.
fn outcome(call: impl FnOnce(*mut *mut c_char) -> RingproverStatus) -> (RingproverStatus, String) {
    let mut message = dangling_mut();
    let status = call(&raw mut message);
    if message.is_null() {
        return (status, String::new());
    }
    // SAFETY: the call has set the message, which is read before it is freed.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        ringprover_string_free(message);
        (status, text)
    }
}

#[test]
fn panics_and_errors_become_a_status_and_a_message() {
    // SAFETY: each message pointer is null or that of a local.
    unsafe {
        let (status, text) = outcome(|message| guard(message, || panic!("on purpose")));
        assert!(status == RingproverStatus::Internal && text.ends_with("on purpose"), "{text}");
        let quoting = outcome(|message| guard(message, || Err(Error::Input("a\0b".to_owned()))));
        assert_eq!(quoting, (RingproverStatus::BadInput, "bad input: a\\0b".to_owned()));
        assert_eq!(outcome(|message| guard(message, || Ok(()))), (RingproverStatus::Ok, String::new()));
        assert_eq!(guard(null_mut(), || Err(Error::Cancelled)), RingproverStatus::Cancelled);
    }
}

#[test]
fn null_arguments_are_named_and_outputs_are_cleared() {
    let names = |name: &str, call: &mut dyn FnMut(*mut *mut c_char) -> RingproverStatus| {
        assert_eq!(outcome(call), (RingproverStatus::BadInput, format!("bad input: `{name}` is NULL")));
    };
    let (mut input, mut job) = (dangling_mut(), dangling_mut());
    let mut proof = RingproverBuffer { data: dangling_mut(), length: 7 };
    let missing = RingproverBytes { data: null(), length: 1 };
    // SAFETY: each pointer is null or that of a local.
    unsafe {
        names("engine", &mut |message| ringprover_engine_start(null(), 0, null_mut(), message));
        names("engine", &mut |message| ringprover_engine_preload(null(), RINGPROVER_KIND_SNAP, 2048, message));
        names("request", &mut |message| ringprover_input_new(null(), &raw mut input, message));
        names("file", &mut |message| ringprover_input_parse(missing, null(), null(), &raw mut input, message));
        names("input", &mut |message| ringprover_verify(null(), missing, message));
        names("input", &mut |message| ringprover_submit(null(), null(), 0, &raw mut job, message));
        names("proof", &mut |message| ringprover_prove(null(), null(), 0, null_mut(), message));
        names("job", &mut |message| ringprover_job_wait(null(), -1, &raw mut proof, message));
        assert!(input.is_null() && job.is_null() && proof.data.is_null() && proof.length == 0);
        assert!(!ringprover_job_cancel(null()) && ringprover_job_progress(null()).partitions == 0);
        ringprover_input_free(input);
        ringprover_job_free(job);
        ringprover_buffer_free(&raw mut proof);
    }
}

#[test]
fn a_bad_setting_is_named() {
    let setting = RingproverSetting { name: c"RINGPROVER_BACKEND".as_ptr(), value: c"abacus".as_ptr() };
    let mut engine = dangling_mut();
    // SAFETY: the pointers are those of locals and literals.
    let (status, text) = outcome(|message| unsafe { ringprover_engine_start(&setting, 1, &raw mut engine, message) });
    assert!(
        status == RingproverStatus::BadSetting && text.contains("RINGPROVER_BACKEND") && engine.is_null(),
        "{text}"
    );
}
