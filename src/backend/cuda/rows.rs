//! Matrices A and B on the card. Proving never needs C, because c is a times b.

use bytemuck::NoUninit;

use super::driver::{Address, Buffer, Grid, Stream, launch};
use super::kernels::curve::words;
use super::kernels::witness::OnCard;
use crate::backend::fault::Result;
use crate::r1cs::compiled::{A, B, Compiled, Matrix};

/// As in cuda/rows.cu.
const LONG_ROW: u32 = 96;
const BLOCK: usize = 128;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Block {
    starts: Address,
    terms: Address,
    instances: Address,
    imports: Address,
    coefficients: Address,
    own: u32,
    instance_count: u32,
}

const _: () = assert!(size_of::<Block>() == 48);

/// One matrix of one block.
struct Part {
    block: Block,
    rows: usize,
    long_rows: Address,
    long_count: usize,
}

pub struct Rows {
    _buffers: Vec<Buffer>,
    parts: [Vec<Part>; 2],
    rows: usize,
    domain: usize,
}

fn long_rows(matrix: &Matrix) -> impl Iterator<Item = u32> {
    (0..).zip(matrix.starts.windows(2)).filter(|(_, ends)| ends[1] - ends[0] > LONG_ROW).map(|(row, _)| row)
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
        let (mut buffers, mut parts) = (Vec::new(), [Vec::new(), Vec::new()]);
        let mut upload = |bytes: &[u8]| -> Result<Address> {
            buffers.push(stream.uploaded(bytes)?);
            Ok(buffers[buffers.len() - 1].at(0))
        };
        let coefficients: Vec<_> = circuit.coefficients.iter().map(|&coefficient| words(coefficient)).collect();
        let coefficients = upload(bytemuck::cast_slice(&coefficients))?;
        for (index, block) in (0..).zip(&circuit.blocks) {
            let (mut places, mut imports) = (Vec::new(), Vec::<u32>::new());
            for instance in circuit.instances.iter().filter(|instance| instance.block == index) {
                places.push([instance.first_row, instance.first_variable, imports.len() as u32]);
                imports.extend(&instance.imports);
            }
            let (instances, imports) =
                (upload(bytemuck::cast_slice(&places))?, upload(bytemuck::cast_slice(&imports))?);
            for which in [A, B] {
                let matrix = &block.matrices[which];
                let terms: Vec<_> =
                    matrix.columns.iter().enumerate().map(|(term, &column)| [column, matrix.codes.get(term)]).collect();
                let (starts, terms) =
                    (upload(bytemuck::cast_slice(&matrix.starts))?, upload(bytemuck::cast_slice(&terms))?);
                let long: Vec<_> = long_rows(matrix).collect();
                parts[which].push(Part {
                    block: Block {
                        starts,
                        terms,
                        instances,
                        imports,
                        coefficients,
                        own: block.own,
                        instance_count: places.len() as u32,
                    },
                    rows: block.rows(),
                    long_rows: upload(bytemuck::cast_slice(&long))?,
                    long_count: long.len(),
                });
            }
        }
        Ok(Self { _buffers: buffers, parts, rows: circuit.shape.rows, domain: circuit.shape.domain() })
    }

    /// Queues the evaluation of matrix [`A`] or [`B`] over the whole domain.
    pub fn evaluate(&self, stream: &Stream, matrix: usize, witness: OnCard, out: Address) -> Result<()> {
        self.queue(stream, ["rows_short", "rows_long"], matrix, witness, [out, 0, 0])
    }

    /// The same, but multiplies what is at `out` by each row's value, less its bit at `less`, and adds what is at
    /// `plus`. Either may be null. Past the last row, `plus` is taken to be zero.
    pub fn scale(
        &self,
        stream: &Stream,
        matrix: usize,
        witness: OnCard,
        [out, less, plus]: [Address; 3],
    ) -> Result<()> {
        self.queue(stream, ["rows_short_scale", "rows_long_scale"], matrix, witness, [out, less, plus])
    }

    fn queue(
        &self,
        stream: &Stream,
        kernels: [&str; 2],
        matrix: usize,
        witness: OnCard,
        to: [Address; 3],
    ) -> Result<()> {
        for &Part { block, rows, long_rows, long_count } in &self.parts[matrix] {
            let grid = |tiles: usize| Grid::blocks(tiles * block.instance_count as usize, BLOCK);
            launch!(stream, kernels[0], grid(rows.div_ceil(BLOCK)), block, rows, witness, to)?;
            launch!(
                stream,
                kernels[1],
                grid(long_count.div_ceil(BLOCK / 32)),
                block,
                long_rows,
                long_count,
                witness,
                to
            )?;
        }
        stream.fill(to[0] + 32 * self.rows as u64, 0, 8 * (self.domain - self.rows))
    }
}
