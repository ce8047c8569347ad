//! Matrices A and B on the card. Proving never needs C, because c is a times b.

use super::driver::{Buffer, DevicePtr, Grid, Stream, narrow};
use super::kernels::curve::{Fr, words};
use super::kernels::{self, Block, Instance, Scale, Witness};
use super::plan::shapes::{LONG_ROW, ROW_THREADS};
use crate::backend::fault::Result;
use crate::r1cs::compiled::{A, B, Compiled, Matrix};

/// One matrix of one block.
struct Part {
    block: Block,
    rows: usize,
    long_rows: DevicePtr<u32>,
    long_count: usize,
}

impl Part {
    /// A thread for each row, and a warp for each long one, in every instance.
    fn grids(&self) -> [Grid; 2] {
        let blocks = |threads: usize| threads.div_ceil(ROW_THREADS) * self.block.instance_count as usize;
        [self.rows, 32 * self.long_count].map(blocks).map(Grid::blocks)
    }
}

pub struct Rows {
    buffers: Vec<Buffer>,
    parts: [Vec<Part>; 2],
    rows: usize,
    domain: usize,
}

fn long_rows(matrix: &Matrix) -> impl Iterator<Item = u32> {
    (0..).zip(matrix.starts.windows(2)).filter(|(_, ends)| ends[1] - ends[0] > LONG_ROW as u32).map(|(row, _)| row)
}

impl Rows {
    /// The memory that it holds, or a little more.
    pub fn bytes(circuit: &Compiled) -> usize {
        let matrices = circuit.blocks.iter().flat_map(|block| &block.matrices[..2]);
        matrices
            .map(|matrix| 4 * matrix.starts.len() + 8 * matrix.columns.len() + matrix.columns.len() / 16)
            .sum::<usize>()
            + circuit.instances.iter().map(|instance| 12 + 4 * instance.imports.len()).sum::<usize>()
            + 32 * circuit.coefficients.len()
    }

    pub fn new(stream: &Stream, circuit: &Compiled) -> Result<Self> {
        let (rows, domain) = (circuit.shape.rows, circuit.shape.domain());
        let mut this = Self { buffers: Vec::new(), parts: Default::default(), rows, domain };
        let coefficients: Vec<_> = circuit.coefficients.iter().map(|&coefficient| words(coefficient)).collect();
        let coefficients = this.keep(stream, &coefficients)?;
        for (index, block) in (0..).zip(&circuit.blocks) {
            let (mut places, mut imports) = (Vec::new(), Vec::<u32>::new());
            for instance in circuit.instances.iter().filter(|instance| instance.block == index) {
                let (first_row, first_variable) = (instance.first_row, instance.first_variable);
                places.push(Instance { first_row, first_variable, first_import: narrow(imports.len()) });
                imports.extend(&instance.imports);
            }
            let (instances, imports) = (this.keep(stream, &places)?, this.keep(stream, &imports)?);
            let (rows, own, instance_count) = (block.rows(), block.own, narrow(places.len()));
            for which in [A, B] {
                let matrix = &block.matrices[which];
                let terms: Vec<_> =
                    matrix.columns.iter().enumerate().map(|(term, &column)| [column, matrix.codes.get(term)]).collect();
                let (starts, terms) = (this.keep(stream, &matrix.starts)?, this.keep(stream, &terms)?);
                let long: Vec<_> = long_rows(matrix).collect();
                let long_rows = this.keep(stream, &long)?;
                let block = Block { starts, terms, instances, imports, coefficients, own, instance_count };
                this.parts[which].push(Part { block, rows, long_rows, long_count: long.len() });
            }
        }
        Ok(this)
    }

    fn keep<T: bytemuck::NoUninit>(&mut self, stream: &Stream, table: &[T]) -> Result<DevicePtr<T>> {
        self.buffers.push(stream.uploaded(table)?);
        Ok(self.buffers[self.buffers.len() - 1].at(0))
    }

    /// Queues the evaluation of matrix [`A`] or [`B`] over the whole domain.
    pub fn evaluate(&self, stream: &Stream, matrix: usize, witness: Witness, out: DevicePtr<Fr>) -> Result<()> {
        for part in &self.parts[matrix] {
            let [short, long] = part.grids();
            kernels::rows_short(stream, short, part.block, part.rows, witness, out)?;
            kernels::rows_long(stream, long, part.block, part.long_rows, part.long_count, witness, out)?;
        }
        stream.fill(out.after(self.rows), 0, self.domain - self.rows)
    }

    /// The same, but each row's value scales what is there. Past the last row, `plus` is taken to be zero.
    pub fn scale(&self, stream: &Stream, matrix: usize, witness: Witness, scale: Scale) -> Result<()> {
        for part in &self.parts[matrix] {
            let [short, long] = part.grids();
            kernels::rows_short_scale(stream, short, part.block, part.rows, witness, scale)?;
            kernels::rows_long_scale(stream, long, part.block, part.long_rows, part.long_count, witness, scale)?;
        }
        stream.fill(scale.out.after(self.rows), 0, self.domain - self.rows)
    }
}
