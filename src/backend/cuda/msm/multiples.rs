//! Multiples of a group's generator, for test parameters: one table entry for each digit of a scalar.

use blstrs::Scalar;
use parking_lot::Mutex;

use crate::backend::arithmetic::Encoding;
use crate::backend::cuda::driver::transfer::Channel;
use crate::backend::cuda::driver::{Buffer, DevicePtr, Grid, Stream};
use crate::backend::cuda::kernels;
use crate::backend::cuda::kernels::curve::{Affine, Curve, Fr, words};
use crate::backend::cuda::plan::tables::CHANNEL_BYTES;
use crate::backend::cuda::plan::windows::Windows;
use crate::backend::fault::Result;

/// From this many scalars on, a table of 16-bit digits pays for its making.
const MANY: usize = 1 << 16;

/// For each group a small and a large table, each made when first needed.
#[derive(Default)]
pub struct Tables(Mutex<[[Option<Buffer>; 2]; 2]>);

fn make_table<G: Curve>(stream: &Stream, windows: Windows) -> Result<Buffer> {
    let (mut base, mut bases) = (G::generator(), Vec::new());
    for window in 0..windows.count() {
        bases.extend(base.native());
        base = (0..windows.width(window)).fold(base, |point, _| point.double());
    }
    let (bases, table) =
        (stream.uploaded(&bases)?, stream.card().allocate(windows.first_bucket(windows.count()) * 2 * G::FIELD)?);
    let grid = Grid::threads(1 << windows.bits).layers(windows.count() as usize);
    kernels::fill_table::<G>(stream, grid, bases.at(0), windows, table.at(0))?;
    stream.wait().map(|()| table)
}

impl Tables {
    /// Queues the multiplication of scalars that are on the card.
    pub fn multiply<G: Curve>(
        &self,
        stream: &Stream,
        scalars: DevicePtr<Fr>,
        count: usize,
        large: bool,
        encoding: Encoding,
        out: DevicePtr<Affine<G>>,
    ) -> Result<()> {
        let windows = Windows::of_width(if large { 16 } else { 8 });
        let table = match &mut self.0.lock()[G::INDEX][usize::from(large)] {
            Some(table) => table.at(0),
            empty => empty.insert(make_table::<G>(stream, windows)?).at(0),
        };
        let standard = u32::from(encoding == Encoding::Standard);
        let halves = Fr(windows.halves());
        kernels::multiples::<G>(stream, Grid::threads(count), scalars, count, table, windows, halves, standard, out)
    }

    /// Writes each scalar's multiple.
    pub fn multiples<G: Curve>(
        &self,
        channel: &mut Channel,
        scalars: &[Scalar],
        encoding: Encoding,
        out: &mut [u8],
    ) -> Result<()> {
        let (large, point) = (scalars.len() >= MANY, 2 * G::FIELD);
        let step = CHANNEL_BYTES / (32 + point);
        let (on_card, points) = (channel.device.at(0), channel.device.at(32 * step));
        for (scalars, out) in scalars.chunks(step).zip(out.chunks_mut(step * point)) {
            send_scalars(channel, on_card, scalars)?;
            self.multiply::<G>(&channel.stream, on_card, scalars.len(), large, encoding, points)?;
            out.copy_from_slice(channel.receive(points.cast(), out.len())?);
        }
        Ok(())
    }
}

/// Copies scalars that fit the channel to the card.
pub fn send_scalars(channel: &mut Channel, to: DevicePtr<Fr>, scalars: &[Scalar]) -> Result<()> {
    channel.send(to.cast(), 32 * scalars.len(), |host| {
        bytemuck::cast_slice_mut(host).iter_mut().zip(scalars).for_each(|(place, &scalar)| *place = words(scalar));
        Ok(())
    })
}
