//! The kernels that build.rs has compiled from cuda/, each as a function that queues it on a stream.
#![allow(unsafe_code)]

pub mod curve;
pub mod subset;
pub mod witness;

use self::curve::{Affine, Curve, Fr, G1, Jacobian, Point, Stretch};
use super::driver::{DevicePtr, Grid, Image, Stream, narrow};
use super::plan::windows::Windows;
use crate::backend::fault::Result;

pub fn images() -> Vec<Image> {
    include!(concat!(env!("OUT_DIR"), "/images.rs"))
}

/// CUDA's `uint2` and `uint4`, and the two words that cuda/witness.cuh has for 64 variables.
pub type Pair = [u32; 2];
pub type Quad = [u32; 4];
pub type Planes = [u64; 2];

/// What may be given for a parameter of type `T`.
pub trait Argument<T> {
    fn value(self) -> T;
}

impl<T> Argument<T> for T {
    fn value(self) -> T {
        self
    }
}

impl Argument<u32> for usize {
    fn value(self) -> u32 {
        narrow(self)
    }
}

macro_rules! structs {
    ($($(#[$derived:meta])? struct $name:ident { $($field:ident: $type:ty),+ })+) => {$(
        $(#[$derived])?
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),+ }
    )+};
}

macro_rules! kernels {
    ($(fn $name:ident $(<$group:ident>)? ($($parameter:ident: $type:ty),+);)+) => {$(
        #[allow(clippy::too_many_arguments, reason = "they are the kernel's")]
        pub fn $name $(<$group: Curve>)? (stream: &Stream, grid: Grid, $($parameter: impl Argument<$type>),+) -> Result<()> {
            $(let $parameter: $type = $parameter.value();)+
            // SAFETY: the build has checked these types against the kernel's.
            unsafe { stream.launch(kernels!($name $($group)?), grid, &[$((&raw const $parameter).cast()),+]) }
        }
    )+};
    ($name:ident) => { stringify!($name) };
    ($name:ident $group:ident) => { &$group::kernel(stringify!($name)) };
}

include!("signatures.rs");

impl From<DevicePtr<Fr>> for Values {
    fn from(full: DevicePtr<Fr>) -> Self {
        Self { full: Some(full), codes: None }
    }
}
