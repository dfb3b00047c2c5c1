// SPDX-License-Identifier: GPL-2.0

//! The control bits of an EFA send WQE, which programs with direct ring access set themselves.

use fastrand::Rng;
use simulator::{
    cluster::{Cluster, Post},
    Conditions, ALL_RIGHTS,
};
use soft_srd::{Operation, Status};

/// Posts an RDMA WRITE with one bit of its WQE inverted, and returns its status.
fn post_with_inverted_bit(byte_offset: usize, bit: u8) -> Status {
    let mut cluster = Cluster::new(&mut Rng::with_seed(0), 2, Conditions::CLEAN, |_| {});
    let [remote, local] =
        [0, 1].map(|node| cluster.rings(node).memory.register(vec![0; 8], ALL_RIGHTS));
    let mut wqe = Post::new(Operation::Write, 0, local, remote).entry(0);
    wqe[byte_offset] ^= 1 << bit;
    cluster.rings(1).requests.push_back(wqe);
    cluster.settle();
    assert_eq!(cluster.rings(1).completions.len(), 1);
    cluster.rings(1).completions[0].status
}

#[test]
fn unsupported_control_bits_fail_the_wqe() {
    for (byte_offset, bits) in [(2, 6..8), (3, 1..8), (14, 2..8)] {
        for bit in bits {
            let status = post_with_inverted_bit(byte_offset, bit);
            assert_eq!(status, Status::BadOperation, "byte {byte_offset} bit {bit}");
        }
    }
}

#[test]
fn phase_and_processing_hints_are_accepted() {
    for (byte_offset, bit) in [(3, 0), (14, 0), (14, 1)] {
        let status = post_with_inverted_bit(byte_offset, bit);
        assert_eq!(status, Status::Success, "byte {byte_offset} bit {bit}");
    }
}
