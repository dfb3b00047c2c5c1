// SPDX-License-Identifier: GPL-2.0

//! RNR backoff, and page faults that outlast the retry count.

mod common;

use common::*;
use fastrand::Rng;
use simulator::*;
use soft_transport::{Counter, Operation, Service, Status};

#[test]
fn rnr_retries_back_off_and_reset_on_progress() {
    let mut simulation = pair(Service::Rc, |config| config.min_rnr_timer = 1);
    let get_rnr_count = |this: &Simulation| this.nodes[1].host.counter(Counter::SentRnr);
    simulation.nodes[0].post(SEND, &[]);
    simulation.nodes[0].post(SEND, &[]);
    simulation.run_for(1000 * MILLISECOND);
    let rnr_count = get_rnr_count(&simulation);
    assert!((20..40).contains(&rnr_count), "rnr_count={rnr_count}");

    let start = simulation.now();
    simulation.nodes[1].host.post_receive(&[]);
    simulation.run_until(|this| this.nodes[0].host.sent.len() == 1);
    assert!(simulation.now() - start < 65 * MILLISECOND);
    let rnr_count = get_rnr_count(&simulation);
    simulation.run_for(MILLISECOND);
    assert!(get_rnr_count(&simulation) > rnr_count + 3);
}

#[test]
fn a_receiver_with_two_receives_is_not_sent_whole_windows() {
    const SEND_COUNT: u64 = 500;
    let mut simulation = pair(Service::Rc, |_| {});
    for _ in 0..SEND_COUNT {
        simulation.nodes[0].post(SEND, &[]);
    }
    while simulation.nodes[0].host.outstanding() > 0 {
        let receiver = &mut simulation.nodes[1].host;
        while receiver.outstanding_receives() < 2 {
            receiver.post_receive(&[]);
        }
        simulation.run_for(MILLISECOND);
    }
    let resent_count = simulation.nodes[0].host.counter(Counter::Resent);
    assert!(resent_count < 3 * SEND_COUNT, "resent_count={resent_count}");
}

/// A READ or WRITE of one page, during a page fault of 3 s on node `faulting_index`.
fn start_with_slow_fault(is_read: bool, faulting_index: usize) -> Simulation {
    let mut simulation = pair(Service::Rc, |_| {});
    let local = simulation.nodes[0].buffer(vec![1; 4096]);
    let remote = simulation.nodes[1].buffer(vec![2; 4096]).into();
    let operation = match is_read {
        true => Operation::Read(remote),
        false => Operation::Write(remote, None),
    };
    simulation.nodes[0].post(operation, &[local]);
    let node = &mut simulation.nodes[faulting_index];
    node.fault_delay = 3000 * MILLISECOND;
    node.host.memory.evict(&mut Rng::with_seed(0), 1.0);
    simulation
}

#[test]
fn a_local_page_fault_spends_no_retries() {
    let mut simulation = start_with_slow_fault(true, 0);
    simulation.finish();
    let host = &simulation.nodes[0].host;
    assert_eq!(statuses(&host.sent), [Status::Success]);
    assert_eq!(host.counter(Counter::Resent), 0);
}

#[test]
fn rnr_naks_hold_the_requester_during_a_remote_page_fault() {
    for is_read in [false, true] {
        let mut simulation = start_with_slow_fault(is_read, 1);
        simulation.run_for(MILLISECOND);
        while simulation.nodes[1].host.memory.has_faults() {
            simulation.nodes[1].responder.queue_rnr_nak(MILLISECOND);
            simulation.nodes[1].wake();
            simulation.run_for(200 * MILLISECOND);
        }
        simulation.finish();
        assert_eq!(statuses(&simulation.nodes[0].host.sent), [Status::Success]);
    }
}
