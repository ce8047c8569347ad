//! Pages on nodes.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::AtomicU64;

use libc::{c_int, c_ulong};

const MAX_NODES: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;
type Mask = [c_ulong; MAX_NODES / WORD_BITS];
/// The kernel takes one more than the bits of a mask.
const MASK_SIZE: usize = MAX_NODES + 1;

const MPOL_F_NODE: c_ulong = 1;
const MPOL_F_ADDR: c_ulong = 2;
const MPOL_F_MEMS_ALLOWED: c_ulong = 4;

/// Asks that the untouched pages of a whole mapping come from `node`.
///
/// The policy is "preferred": under a strict one, a full node would have the process killed.
pub fn bind(words: &[AtomicU64], node: u32) -> io::Result<()> {
    let mut mask = Mask::default();
    let word = mask.get_mut(node as usize / WORD_BITS).ok_or(io::ErrorKind::InvalidInput)?;
    *word = 1 << (node as usize % WORD_BITS);
    let (policy, bytes) = (libc::MPOL_PREFERRED as c_ulong, size_of_val(words));
    // SAFETY: the call changes no contents, the range is borrowed memory, and the mask is as long as stated.
    let result =
        unsafe { libc::syscall(libc::SYS_mbind, words.as_ptr(), bytes, policy, mask.as_ptr(), MASK_SIZE, 0usize) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The node of the page that holds `word`.
pub fn node_of(word: &AtomicU64) -> io::Result<u32> {
    Ok(policy(word, MPOL_F_NODE | MPOL_F_ADDR)?.0 as u32)
}

/// The nodes that the memory around `word` is bound to.
pub fn bound_nodes(word: &AtomicU64) -> io::Result<Vec<u32>> {
    Ok(policy(word, MPOL_F_ADDR)?.1)
}

/// The nodes that the process may take memory from, by its cpuset and by an inherited `numactl --membind`.
pub fn allowed_nodes() -> Option<Vec<u32>> {
    match policy(std::ptr::null(), 0).ok()? {
        (mode, nodes) if binds(mode) => Some(nodes),
        _ => Some(policy(std::ptr::null(), MPOL_F_MEMS_ALLOWED).ok()?.1),
    }
}

/// Whether a mode is a strict one whose mask names real nodes. The kernel returns it with its flags.
fn binds(mode: c_int) -> bool {
    mode & !(libc::MPOL_F_STATIC_NODES | libc::MPOL_F_NUMA_BALANCING) == libc::MPOL_BIND
}

fn policy(address: *const AtomicU64, flags: c_ulong) -> io::Result<(c_int, Vec<u32>)> {
    let (mut mode, mut mask): (c_int, _) = (0, Mask::default());
    // SAFETY: `mode` and `mask` are valid for the writes, and the kernel only looks `address` up.
    if unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, mask.as_mut_ptr(), MASK_SIZE, address, flags) }
        != 0
    {
        return Err(io::Error::last_os_error());
    }
    let nodes = (0..MAX_NODES).filter(|node| mask[node / WORD_BITS] >> (node % WORD_BITS) & 1 == 1);
    Ok((mode, nodes.map(|node| node as u32).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_is_read_without_its_flags() {
        assert!(
            [0, libc::MPOL_F_STATIC_NODES, libc::MPOL_F_NUMA_BALANCING]
                .iter()
                .all(|flag| binds(libc::MPOL_BIND | flag))
        );
        assert!(!binds(libc::MPOL_PREFERRED | libc::MPOL_F_STATIC_NODES));
    }
}
