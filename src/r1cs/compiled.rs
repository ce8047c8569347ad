//! A circuit's three matrices, with each repeated block of rows stored once.
//!
//! Variables are numbered as in the packed witness: the constant one, the inputs, the private ones.
//! Rows are in bellperson's order, and end with its row `input * 0 = 0` for each input.

use blstrs::Scalar;

/// A matrix's position in [`Block::matrices`].
pub const A: usize = 0;
/// See [`A`].
pub const B: usize = 1;
/// See [`A`].
pub const C: usize = 2;

/// A circuit's sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Rows, with the one for each input.
    pub rows: usize,
    /// Public inputs, with the constant one.
    pub inputs: usize,
    /// Private variables.
    pub aux: usize,
}

impl Shape {
    /// All variables.
    pub fn variables(&self) -> usize {
        self.inputs + self.aux
    }

    /// The size of the evaluation domain.
    pub fn domain(&self) -> usize {
        self.rows.next_power_of_two()
    }
}

/// What decides the memory of a circuit's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub shape: Shape,
    /// The variables that are in each of these matrices.
    pub in_a: usize,
    pub in_b: usize,
    /// See [`Compiled::matrix_bytes`].
    pub matrix_bytes: usize,
}

/// Each term's position in [`Compiled::coefficients`], in two bytes where that is enough.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Codes {
    /// For dictionaries of up to 65,536 entries.
    Narrow(Vec<u16>),
    /// For larger ones.
    Wide(Vec<u32>),
}

impl Codes {
    /// The code of term `index`.
    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        match self {
            Self::Narrow(codes) => codes[index].into(),
            Self::Wide(codes) => codes[index],
        }
    }

    /// The codes as they lie in memory.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Narrow(codes) => bytemuck::cast_slice(codes),
            Self::Wide(codes) => bytemuck::cast_slice(codes),
        }
    }

    /// Makes room for any code.
    pub(super) fn widen(&mut self) -> &mut Vec<u32> {
        match self {
            Self::Wide(codes) => codes,
            Self::Narrow(codes) => {
                *self = Self::Wide(codes.iter().map(|&code| code.into()).collect());
                self.widen()
            }
        }
    }
}

/// Sparse rows. No term has a zero coefficient, and a row names a column once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matrix {
    /// Row `r` has the terms `starts[r]..starts[r + 1]`.
    pub starts: Vec<u32>,
    /// Each term's column, which [`Instance::variable`] resolves.
    pub columns: Vec<u32>,
    /// Each term's coefficient.
    pub codes: Codes,
}

impl Matrix {
    /// The column and the coefficient's code of each term of a row.
    #[inline]
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u32, u32)> + '_ {
        (self.starts[row] as usize..self.starts[row + 1] as usize)
            .map(|term| (self.columns[term], self.codes.get(term)))
    }
}

/// Consecutive rows, with the private variables that were allocated among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Columns below this are the block's own variables, and the rest are its imports.
    pub own: u32,
    /// Matrices [`A`], [`B`] and [`C`].
    pub matrices: [Matrix; 3],
}

impl Block {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.matrices[A].starts.len() - 1
    }
}

/// One place where a block stands in the circuit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Its position in [`Compiled::blocks`].
    pub block: u32,
    /// The circuit's row for the block's first.
    pub first_row: u32,
    /// The circuit's variable for the block's column 0.
    pub first_variable: u32,
    /// The circuit's variable for each column from [`Block::own`] on: the constant one, inputs, and
    /// variables of other blocks.
    pub imports: Vec<u32>,
}

impl Instance {
    /// The circuit's variable for a column of `block`, which must be this instance's.
    #[inline]
    pub fn variable(&self, block: &Block, column: u32) -> u32 {
        match column.checked_sub(block.own) {
            None => self.first_variable + column,
            Some(import) => self.imports[import as usize],
        }
    }
}

/// A compiled circuit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    /// Its sizes.
    pub shape: Shape,
    /// The distinct coefficients. Code 0 is always 1, and code 1 is always -1.
    pub coefficients: Vec<Scalar>,
    /// The distinct blocks.
    pub blocks: Vec<Block>,
    /// In order, and without gaps in the rows or in the private variables.
    pub instances: Vec<Instance>,
}

impl Compiled {
    /// Cuts an item for each variable into those of each instance's own. The inputs belong to none.
    pub fn split_by_instance<'a, T>(&self, items: &'a mut [T]) -> Vec<&'a mut [T]> {
        let mut rest = &mut items[self.shape.inputs..];
        let own = |instance: &Instance| rest.split_off_mut(..self.blocks[instance.block as usize].own as usize);
        self.instances.iter().map(own).collect::<Option<_>>().expect("an item for each variable")
    }

    /// Reads all of A and B.
    pub fn sizes(&self) -> Sizes {
        let [in_a, in_b] = [A, B].map(|matrix| count_bits(&self.density(matrix)));
        Sizes { shape: self.shape, in_a, in_b, matrix_bytes: self.matrix_bytes() }
    }

    /// The host memory that it takes.
    pub fn heap_bytes(&self) -> u64 {
        let matrices = self.blocks.iter().flat_map(|block| &block.matrices).map(|matrix| {
            let code_bytes = if matches!(matrix.codes, Codes::Narrow(_)) { 2 } else { 4 };
            4 * matrix.starts.len() + (4 + code_bytes) * matrix.columns.len()
        });
        let imports = self.instances.iter().map(|instance| 4 * instance.imports.len());
        (matrices.chain(imports).sum::<usize>() + size_of_val(&self.coefficients[..])) as u64
    }

    /// What A and B take on a card, or a little more.
    pub fn matrix_bytes(&self) -> usize {
        let bytes = |matrix: &Matrix| 4 * matrix.starts.len() + 8 * matrix.columns.len() + matrix.columns.len() / 16;
        self.blocks.iter().flat_map(|block| &block.matrices[..2]).map(bytes).sum::<usize>()
            + self.instances.iter().map(|instance| 12 + 4 * instance.imports.len()).sum::<usize>()
            + 32 * self.coefficients.len()
    }

    /// The column of a block that is the constant one in all its instances.
    pub fn column_of_one(&self, block: u32) -> Option<u32> {
        let mut instances = self.instances.iter().filter(|instance| instance.block == block);
        let import = instances.next()?.imports.iter().position(|&variable| variable == 0)?;
        instances.all(|other| other.imports[import] == 0).then_some(self.blocks[block as usize].own + import as u32)
    }

    /// A bit for each variable, set if it is in the matrix. The parameter lists for [`A`] and [`B`]
    /// hold a point for each set bit, in order.
    pub fn density(&self, matrix: usize) -> Vec<u64> {
        let used: Vec<Vec<u64>> = (self.blocks.iter())
            .map(|block| {
                let columns = &block.matrices[matrix].columns;
                let mut used = vec![0u64; columns.iter().max().map_or(0, |&last| last as usize / 64 + 1)];
                columns.iter().for_each(|&column| used[column as usize / 64] |= 1 << (column % 64));
                used
            })
            .collect();
        let mut density = vec![0u64; self.shape.variables().div_ceil(64)];
        for instance in &self.instances {
            let block = &self.blocks[instance.block as usize];
            for column in set_bits(&used[instance.block as usize]) {
                let variable = instance.variable(block, column as u32) as usize;
                density[variable / 64] |= 1 << (variable % 64);
            }
        }
        density
    }

    /// A bit for each row of the domain, set on the rows `(1 - x) * x = 0`. This is the offset `a0`
    /// in version 1 of the derived key, so it must never change.
    pub fn boolean_rows(&self) -> Vec<u64> {
        // For each block, the rows `(y - x) * x = 0` with an imported `y`, grouped by that import.
        let candidates: Vec<Vec<(u32, u32)>> = (self.blocks.iter())
            .map(|block| (0..block.rows()).filter_map(|row| Some((row as u32, minuend(block, row)?))).collect())
            .collect();
        let mut rows = vec![0u64; self.shape.domain().div_ceil(64)];
        for instance in &self.instances {
            for &(row, import) in &candidates[instance.block as usize] {
                let row = (instance.first_row + row) as usize;
                rows[row / 64] |= u64::from(instance.imports[import as usize] == 0) << (row % 64);
            }
        }
        rows
    }
}

/// If the row is `(y - x) * x = 0` and `y` is an import, that import's position.
fn minuend(block: &Block, row: usize) -> Option<u32> {
    let length = |matrix: usize| block.matrices[matrix].starts[row + 1] - block.matrices[matrix].starts[row];
    if [A, B, C].map(length) != [2, 1, 0] {
        return None;
    }
    let (x, _) = block.matrices[B].row(row).find(|&(_, code)| code == 0)?;
    block.matrices[A].row(row).find(|&term| term == (x, 1))?;
    block.matrices[A].row(row).find(|&(_, code)| code == 0)?.0.checked_sub(block.own)
}

/// The positions of a bitmap's set bits, ascending.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> + '_ {
    words.iter().enumerate().flat_map(|(index, &word)| {
        std::iter::successors(Some(word), |&rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(move |rest| 64 * index + rest.trailing_zeros() as usize)
    })
}

/// The same from a position on.
pub fn set_bits_from(words: &[u64], first: usize) -> impl Iterator<Item = usize> + '_ {
    set_bits(&words[first / 64..]).map(move |bit| first / 64 * 64 + bit).skip_while(move |&bit| bit < first)
}

/// A bitmap of `end` bits, which are set from `first` on.
pub fn bits_between(first: usize, end: usize) -> Vec<u64> {
    let below = |limit: usize, word: usize| u64::MAX.unbounded_shr((64 * word + 64).saturating_sub(limit) as u32);
    (0..end.div_ceil(64)).map(|word| below(end, word) & !below(first, word)).collect()
}

pub fn count_bits(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}
