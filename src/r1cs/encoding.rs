//! A compiled circuit as bytes. docs/formats.md has the layout.

use std::io::{self, Read};

use blstrs::Scalar;
use bytemuck::Pod;
use ff::Field;
use xxhash_rust::xxh3::Xxh3Default;

use super::compiled::{Block, Codes, Compiled, Instance, Matrix, Shape};
use super::record::MAX_SIZE;

const _: () = assert!(cfg!(target_endian = "little"), "arrays are written as they lie in memory");

/// Hands the circuit's bytes to `put`, piece by piece.
pub fn encode(circuit: &Compiled, put: &mut dyn FnMut(&[u8])) {
    let Compiled { shape, coefficients, blocks, instances } = circuit;
    let numbers = |numbers: &[usize]| numbers.iter().flat_map(|&n| (n as u32).to_le_bytes()).collect::<Vec<_>>();
    put(&numbers(&[shape.rows, shape.inputs, shape.aux, coefficients.len(), blocks.len(), instances.len()]));
    coefficients.iter().for_each(|coefficient| put(&coefficient.to_bytes_le()));
    for block in blocks {
        put(&numbers(&[block.own as usize, block.rows()]));
        for matrix in &block.matrices {
            put(bytemuck::cast_slice(&matrix.starts));
            put(bytemuck::cast_slice(&matrix.columns));
            put(matrix.codes.bytes());
        }
    }
    for instance in instances {
        put(&numbers(&[instance.block as usize, instance.imports.len()]));
        put(bytemuck::cast_slice(&instance.imports));
    }
}

/// Tells circuits apart. It guards against accidents, not forgery.
pub fn digest(circuit: &Compiled) -> [u8; 16] {
    let mut hash = Xxh3Default::new();
    encode(circuit, &mut |bytes| hash.update(bytes));
    hash.digest128().to_le_bytes()
}

/// Reads exactly `length` bytes as a circuit in which every index is in range.
pub fn decode(source: &mut dyn Read, length: u64) -> io::Result<Compiled> {
    let mut reader = Reader { source, left: length };
    let [rows, inputs, aux, coefficient_count, block_count, instance_count] = reader.numbers()?;
    let shape = Shape { rows, inputs, aux };
    require(inputs > 0 && rows.max(shape.variables()) <= MAX_SIZE, "its sizes")?;

    let coefficients = reader.array::<[u8; 32]>(coefficient_count)?;
    let coefficients: Vec<_> = coefficients.iter().map_while(|bytes| Scalar::from_bytes_le(bytes).into()).collect();
    let in_order = coefficients.len() == coefficient_count && coefficients.starts_with(&[Scalar::ONE, -Scalar::ONE]);
    require(in_order, "its coefficients")?;

    // Each block comes with the number of columns that it needs.
    let blocks = (0..block_count).map(|_| reader.block(coefficient_count));
    let (blocks, widths): (Vec<_>, Vec<_>) = blocks.collect::<io::Result<_>>()?;

    let mut instances = Vec::new();
    let (mut row, mut variable) = (0, inputs);
    for _ in 0..instance_count {
        let [block, import_count] = reader.numbers()?;
        let imports = reader.array::<u32>(import_count)?;
        require(block < blocks.len() && widths[block] <= blocks[block].own as usize + import_count, "an instance")?;
        require(imports.iter().all(|&import| (import as usize) < variable), "an import")?;
        instances.push(Instance {
            block: block as u32,
            first_row: row as u32,
            first_variable: variable as u32,
            imports,
        });
        row += blocks[block].rows();
        variable += blocks[block].own as usize;
    }
    let mut placed = vec![false; blocks.len()];
    instances.iter().for_each(|instance| placed[instance.block as usize] = true);
    require((row, variable, reader.left) == (rows, shape.variables(), 0) && !placed.contains(&false), "its totals")?;
    Ok(Compiled { shape, coefficients, blocks, instances })
}

fn require(holds: bool, what: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, format!("damage in {what}"))) }
}

struct Reader<'a> {
    source: &'a mut dyn Read,
    left: u64,
}

impl Reader<'_> {
    fn array<T: Pod>(&mut self, count: usize) -> io::Result<Vec<T>> {
        let bytes = (count * size_of::<T>()) as u64;
        require(bytes <= self.left, "a length")?;
        self.left -= bytes;
        let mut array = bytemuck::zeroed_vec(count);
        self.source.read_exact(bytemuck::cast_slice_mut(&mut array))?;
        Ok(array)
    }

    fn numbers<const N: usize>(&mut self) -> io::Result<[usize; N]> {
        let numbers = self.array::<u32>(N)?;
        Ok(std::array::from_fn(|index| numbers[index] as usize))
    }

    fn block(&mut self, coefficients: usize) -> io::Result<(Block, usize)> {
        let [own, rows] = self.numbers()?;
        let mut matrix = || self.matrix(rows, coefficients);
        let matrices = [matrix()?, matrix()?, matrix()?];
        let last = matrices.iter().filter_map(|matrix| matrix.columns.iter().copied().max()).max();
        Ok((Block { own: own as u32, matrices }, last.map_or(0, |last| last as usize + 1)))
    }

    fn matrix(&mut self, rows: usize, coefficients: usize) -> io::Result<Matrix> {
        let starts = self.array::<u32>(rows + 1)?;
        require(starts[0] == 0 && starts.is_sorted(), "a matrix's rows")?;
        let terms = starts[rows] as usize;
        let columns = self.array(terms)?;
        let codes =
            if coefficients > 1 << 16 { Codes::Wide(self.array(terms)?) } else { Codes::Narrow(self.array(terms)?) };
        let last = match &codes {
            Codes::Narrow(codes) => codes.iter().copied().max().map(u32::from),
            Codes::Wide(codes) => codes.iter().copied().max(),
        };
        require(last.is_none_or(|last| (last as usize) < coefficients), "a matrix's coefficients")?;
        Ok(Matrix { starts, columns, codes })
    }
}
