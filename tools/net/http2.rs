//! Either end of an HTTP/2 connection, as a safe wrapper round libnghttp2. It does no I/O:
//! bytes go in, and events and bytes come out.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, c_int, c_void};
use std::{io, ptr, slice};

use libnghttp2_sys::*;

/// A stream's number.
pub type StreamId = i32;

/// What the peer did.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// It opened a stream.
    Request(StreamId, Head),
    /// It sent the headers or the trailers of a response.
    Response(Head),
    /// It sent part of a body.
    Data(StreamId, Vec<u8>),
    /// It ended its side of the stream.
    End(StreamId),
    /// The stream is over, in good order or by a reset.
    Closed(StreamId),
}

/// The headers that gRPC looks at. All others are dropped as they arrive.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub method: String,
    pub path: String,
    pub content_type: String,
    pub timeout: String,
    pub status: String,
    pub message: String,
}

/// Header values are cut to this length.
const MAX_VALUE_BYTES: usize = 4096;
/// The connection's window only paces the socket. Memory is bounded by each stream's.
const CONNECTION_WINDOW: i32 = 32 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;

/// What the callbacks work on.
#[derive(Default)]
struct State {
    events: Vec<Event>,
    /// One header block is never interleaved with another, so one suffices.
    head: Head,
    bodies: HashMap<StreamId, Body>,
}

struct Body {
    bytes: Vec<u8>,
    sent: usize,
    trailer: Option<(&'static str, &'static str)>,
}

/// One connection's protocol state.
pub struct Session {
    raw: *mut nghttp2_session,
    /// From `Box::into_raw`. The callbacks reach it during calls into the library, and `self` between them.
    state: *mut State,
}

impl Session {
    /// The peer may open `streams` streams, which makes this end a server if there are any. It may send `window` bytes on
    /// each before it needs a [`grant`](Self::grant).
    pub fn new(streams: u32, window: u32) -> io::Result<Self> {
        let mut session = Self { raw: ptr::null_mut(), state: Box::into_raw(Box::default()) };
        let (mut callbacks, mut option) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each object is used only if it was made, and the session copies both before they are
        // freed, which is harmless for a null pointer. `state` outlives the session.
        unsafe {
            let made = check(nghttp2_session_callbacks_new(&mut callbacks)).and(check(nghttp2_option_new(&mut option)));
            let made = made.and_then(|()| {
                nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, Some(on_begin_headers));
                nghttp2_session_callbacks_set_on_header_callback(callbacks, Some(on_header));
                nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Some(on_data));
                nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Some(on_frame_received));
                nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, Some(on_frame_sent));
                nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Some(on_close));
                nghttp2_option_set_no_auto_window_update(option, 1);
                let new = if streams > 0 { nghttp2_session_server_new2 } else { nghttp2_session_client_new2 };
                check(new(&mut session.raw, callbacks, session.state.cast(), option))
            });
            nghttp2_option_del(option);
            nghttp2_session_callbacks_del(callbacks);
            made?;
        }
        let settings = [
            (NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, streams),
            (NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window),
            (NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME_BYTES),
        ]
        .map(|(id, value)| nghttp2_settings_entry { settings_id: id as i32, value });
        // SAFETY: the session is live, and it copies the settings.
        unsafe {
            check(nghttp2_submit_settings(session.raw, 0, settings.as_ptr(), settings.len()))?;
            check(nghttp2_session_set_local_window_size(session.raw, 0, 0, CONNECTION_WINDOW))?;
        }
        Ok(session)
    }

    /// Takes in bytes from the peer. An error ends the connection.
    pub fn receive(&mut self, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the session is live, and no callback pauses it, so it keeps no pointer into `bytes`.
        let read = unsafe { nghttp2_session_mem_recv2(self.raw, bytes.as_ptr(), bytes.len()) };
        check(read.min(0) as c_int)
    }

    /// What has happened since the last call.
    pub fn events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.state().events)
    }

    /// Appends frames for the peer to `out`, until there are no more or it holds `enough` bytes.
    pub fn send(&mut self, out: &mut Vec<u8>, enough: usize) -> io::Result<()> {
        while out.len() < enough {
            let mut data = ptr::null();
            // SAFETY: the session is live.
            let length = unsafe { nghttp2_session_mem_send2(self.raw, &mut data) };
            if length <= 0 {
                return check(length as c_int);
            }
            // SAFETY: the library keeps these bytes valid until its next call.
            out.extend_from_slice(unsafe { slice::from_raw_parts(data, length as usize) });
        }
        Ok(())
    }

    /// Lets the peer send `bytes` more on a stream.
    pub fn grant(&mut self, stream: StreamId, bytes: i32) -> io::Result<()> {
        // SAFETY: the session is live, and an unknown stream is ignored.
        check(unsafe { nghttp2_submit_window_update(self.raw, 0, stream, bytes) })
    }

    /// Answers with headers alone. What the peer has yet to send on the stream is refused.
    pub fn answer(&mut self, stream: StreamId, headers: &[(&str, &str)]) -> io::Result<()> {
        let headers: Vec<_> = headers.iter().copied().map(header).collect();
        // SAFETY: the session is live, and it copies the headers, whose strings outlive the call.
        check(unsafe { nghttp2_submit_response2(self.raw, stream, headers.as_ptr(), headers.len(), ptr::null()) })
    }

    /// Answers with headers, a body and a trailer.
    pub fn answer_with_body(
        &mut self,
        stream: StreamId,
        headers: &[(&str, &str)],
        body: Vec<u8>,
        trailer: (&'static str, &'static str),
    ) -> io::Result<()> {
        self.state().bodies.insert(stream, Body { bytes: body, sent: 0, trailer: Some(trailer) });
        let headers: Vec<_> = headers.iter().copied().map(header).collect();
        let source = nghttp2_data_provider2 { source: nghttp2_data_source { fd: 0 }, read_callback: Some(read_body) };
        // SAFETY: the session is live, and it copies the headers and the provider.
        check(unsafe { nghttp2_submit_response2(self.raw, stream, headers.as_ptr(), headers.len(), &source) })
    }

    /// Opens a stream, and sends a whole request on it.
    pub fn request(&mut self, headers: &[(&str, &str)], body: Vec<u8>) -> io::Result<()> {
        let headers: Vec<_> = headers.iter().copied().map(header).collect();
        let source = nghttp2_data_provider2 { source: nghttp2_data_source { fd: 0 }, read_callback: Some(read_body) };
        // SAFETY: the session is live, and it copies the headers and the provider. It reads the body only in `send`.
        let stream = unsafe {
            nghttp2_submit_request2(self.raw, ptr::null(), headers.as_ptr(), headers.len(), &source, ptr::null_mut())
        };
        self.state().bodies.insert(stream, Body { bytes: body, sent: 0, trailer: None });
        check(stream)
    }

    /// Abandons a stream.
    pub fn reset(&mut self, stream: StreamId) -> io::Result<()> {
        // SAFETY: the session is live.
        check(unsafe { nghttp2_submit_rst_stream(self.raw, 0, stream, NGHTTP2_CANCEL) })
    }

    /// Asks the peer to open no more streams, and still takes those that are on their way.
    pub fn give_notice(&mut self) -> io::Result<()> {
        // SAFETY: the session is live.
        check(unsafe { nghttp2_submit_shutdown_notice(self.raw) })
    }

    /// Takes no more streams. Those that are open go on.
    pub fn go_away(&mut self) -> io::Result<()> {
        // SAFETY: the session is live, and an empty payload may be null.
        check(unsafe {
            let last = nghttp2_session_get_last_proc_stream_id(self.raw);
            nghttp2_submit_goaway(self.raw, 0, last, NGHTTP2_NO_ERROR, ptr::null(), 0)
        })
    }

    /// Whether there is nothing more to read or to send.
    pub fn is_over(&mut self) -> bool {
        // SAFETY: the session is live.
        unsafe { nghttp2_session_want_read(self.raw) == 0 && nghttp2_session_want_write(self.raw) == 0 }
    }

    fn state(&mut self) -> &mut State {
        // SAFETY: callbacks run only inside other methods that take `&mut self`, so none runs during this borrow.
        unsafe { &mut *self.state }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: both were made in `new` and are freed once; the session, which may be null, goes first.
        unsafe {
            nghttp2_session_del(self.raw);
            drop(Box::from_raw(self.state));
        }
    }
}

fn check(code: c_int) -> io::Result<()> {
    if code >= 0 {
        return Ok(());
    }
    // SAFETY: the library has a static string for every code.
    let text = unsafe { CStr::from_ptr(nghttp2_strerror(code)) };
    Err(io::Error::new(io::ErrorKind::InvalidData, text.to_string_lossy()))
}

/// The library only reads through these pointers.
fn header((name, value): (&str, &str)) -> nghttp2_nv {
    nghttp2_nv {
        name: name.as_ptr().cast_mut(),
        value: value.as_ptr().cast_mut(),
        namelen: name.len(),
        valuelen: value.len(),
        flags: 0,
    }
}

fn is_message(frame: nghttp2_frame_hd) -> bool {
    matches!(frame.type_.into(), NGHTTP2_DATA | NGHTTP2_HEADERS)
}

fn ends_stream(frame: nghttp2_frame_hd) -> bool {
    is_message(frame) && u32::from(frame.flags) & NGHTTP2_FLAG_END_STREAM != 0
}

// The library calls what follows with its live session, with pointers that are valid during the call, and with
// the `State` of `Session::new`, which nothing else borrows meanwhile. That is "the callbacks' contract" below.

unsafe extern "C" fn on_begin_headers(_: *mut nghttp2_session, _: *const nghttp2_frame, state: *mut c_void) -> c_int {
    // SAFETY: the callbacks' contract.
    unsafe { &mut *state.cast::<State>() }.head = Head::default();
    0
}

unsafe extern "C" fn on_header(
    _: *mut nghttp2_session,
    _: *const nghttp2_frame,
    name: *const u8,
    name_length: usize,
    value: *const u8,
    value_length: usize,
    _flags: u8,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the callbacks' contract. Names and values end in a zero byte, so neither pointer is null.
    let (head, name, value) = unsafe {
        let value = slice::from_raw_parts(value, value_length.min(MAX_VALUE_BYTES));
        (&mut (*state.cast::<State>()).head, slice::from_raw_parts(name, name_length), value)
    };
    let field = match name {
        b":method" => &mut head.method,
        b":path" => &mut head.path,
        b"content-type" => &mut head.content_type,
        b"grpc-timeout" => &mut head.timeout,
        b"grpc-status" => &mut head.status,
        b"grpc-message" => &mut head.message,
        _ => return 0,
    };
    *field = String::from_utf8_lossy(value).into_owned();
    0
}

unsafe extern "C" fn on_data(
    session: *mut nghttp2_session,
    _flags: u8,
    stream: StreamId,
    data: *const u8,
    length: usize,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the callbacks' contract.
    unsafe {
        (*state.cast::<State>()).events.push(Event::Data(stream, slice::from_raw_parts(data, length).to_vec()));
        nghttp2_session_consume_connection(session, length)
    }
}

unsafe extern "C" fn on_frame_received(
    _: *mut nghttp2_session,
    frame: *const nghttp2_frame,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the callbacks' contract, and every variant of the union starts with `hd`.
    let (state, header) = unsafe { (&mut *state.cast::<State>(), (*frame).hd) };
    if u32::from(header.type_) == NGHTTP2_HEADERS {
        let head = std::mem::take(&mut state.head);
        // SAFETY: the frame's type says that `headers` is the variant.
        let is_request = unsafe { (*frame).headers.cat } == NGHTTP2_HCAT_REQUEST;
        state.events.push(if is_request { Event::Request(header.stream_id, head) } else { Event::Response(head) });
    }
    if ends_stream(header) {
        state.events.push(Event::End(header.stream_id));
    }
    0
}

/// Stops a request that has been answered before its end. A reset submitted with the answer would overtake it.
unsafe extern "C" fn on_frame_sent(
    session: *mut nghttp2_session,
    frame: *const nghttp2_frame,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the callbacks' contract, and every variant of the union starts with `hd`.
    unsafe {
        let header = (*frame).hd;
        if ends_stream(header)
            && nghttp2_session_check_server_session(session) != 0
            && nghttp2_session_get_stream_remote_close(session, header.stream_id) == 0
        {
            return nghttp2_submit_rst_stream(session, 0, header.stream_id, NGHTTP2_NO_ERROR);
        }
    }
    0
}

unsafe extern "C" fn on_close(_: *mut nghttp2_session, stream: StreamId, _code: u32, state: *mut c_void) -> c_int {
    // SAFETY: the callbacks' contract.
    let state = unsafe { &mut *state.cast::<State>() };
    state.bodies.remove(&stream);
    state.events.push(Event::Closed(stream));
    0
}

unsafe extern "C" fn read_body(
    session: *mut nghttp2_session,
    stream: StreamId,
    out: *mut u8,
    room: usize,
    flags: *mut u32,
    _: *mut nghttp2_data_source,
    state: *mut c_void,
) -> isize {
    // SAFETY: the callbacks' contract.
    let Some(body) = unsafe { &mut *state.cast::<State>() }.bodies.get_mut(&stream) else {
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE as isize;
    };
    let rest = &body.bytes[body.sent..];
    let (count, is_last) = (rest.len().min(room), rest.len() <= room);
    // SAFETY: the library offers `room` bytes at `out`, in a buffer of its own.
    unsafe { ptr::copy_nonoverlapping(rest.as_ptr(), out, count) };
    body.sent += count;
    if is_last {
        // SAFETY: the callbacks' contract. Submitting copies the trailer and runs no callback.
        unsafe {
            *flags |= NGHTTP2_DATA_FLAG_EOF | body.trailer.map_or(0, |_| NGHTTP2_DATA_FLAG_NO_END_STREAM);
            if body.trailer.is_some_and(|trailer| nghttp2_submit_trailer(session, stream, &header(trailer), 1) != 0) {
                return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE as isize;
            }
        }
    }
    count as isize
}
