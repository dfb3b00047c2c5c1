// SPDX-License-Identifier: GPL-2.0

//! One source address cannot take a responder's tables from the others.

use fastrand::Rng;
use simulator::{
    cluster::{address, Cluster, QKEY},
    Conditions, ModelMemory, ALL_RIGHTS, MILLISECOND,
};
use soft_srd::{
    wire::{Header, Kind},
    Address, Counter, Link,
};
use soft_transport::{Payload, Refusal, Sge};

const STRIDE: u16 = 256;

struct DiscardingLink;

impl Link<ModelMemory> for DiscardingLink {
    fn send(
        &mut self,
        _: &Address,
        _: &Header,
        _: &Payload<'_, ModelMemory>,
    ) -> Result<(), Refusal> {
        Ok(())
    }
}

/// One node that has no address handles.
fn create_responder() -> (Cluster, Sge) {
    let mut cluster = Cluster::new(&mut Rng::with_seed(0), 1, Conditions::CLEAN, |_| ());
    cluster.rings(0).knows_nobody = true;
    let buffer = cluster.rings(0).memory.register(vec![0; 1024], ALL_RIGHTS);
    (cluster, buffer)
}

/// Posts a receive, and passes in the first packet of a SEND of `packet_count` packets. Returns
/// whether a message was delivered.
fn inject_send(
    (cluster, buffer): &mut (Cluster, Sge),
    source: usize,
    flow: u32,
    packet_count: u32,
) -> bool {
    let node = &mut cluster.nodes[0];
    let header = Header {
        kind: Kind::Send,
        dest_qpn: 0,
        source_qpn: 1,
        flow,
        psn: 0,
        lag: 0,
        qkey: QKEY,
        immediate: None,
        unsolicited: false,
        notifies: false,
        message: Sge {
            len: packet_count * u32::from(STRIDE),
            ..Sge::default()
        },
        offset: 0,
        stride: STRIDE,
        count: 0,
    };
    let (data, link) = ([0; STRIDE as usize], &mut DiscardingLink);
    node.rings.post_receive(0, *buffer);
    node.responder
        .take(&address(source), &header, &data, &mut node.rings, link);
    node.responder.finish(link);
    node.rings.completions.pop().is_some()
}

/// Returns how many of `flow_count` new flows from `source` have their message delivered.
fn open_flows(responder: &mut (Cluster, Sge), source: usize, flow_count: u32) -> usize {
    (0..flow_count)
        .filter(|flow| inject_send(responder, source, *flow, 1))
        .count()
}

#[test]
fn one_address_leaves_room_for_other_senders() {
    let responder = &mut create_responder();
    assert_eq!(open_flows(responder, 1, 20_000), 4096);
    assert_eq!(open_flows(responder, 2, 1000), 1000);
    assert!((3..1000).all(|source| open_flows(responder, source, 1) == 1));
    // No ledger was evicted for them.
    assert_eq!(open_flows(responder, 1, 4096), 0);
    assert_eq!(responder.0.rings(0).counter(Counter::Duplicates), 4096);
}

#[test]
fn forged_addresses_leave_room_for_senders_with_a_handle() {
    let responder = &mut create_responder();
    let admitted_count: usize = (1..20_000)
        .map(|source| open_flows(responder, source, 1))
        .sum();
    assert!((4096..=8192).contains(&admitted_count));
    responder.0.rings(0).knows_nobody = false;
    assert_eq!(open_flows(responder, 20_000, 1000), 1000);
}

#[test]
fn expired_flows_return_their_share() {
    let responder = &mut create_responder();
    assert_eq!(open_flows(responder, 1, 5000), 4096);
    responder.0.now += 61_000 * MILLISECOND;
    responder.0.advance();
    let delivered = (5000..10_000).filter(|flow| inject_send(responder, 1, *flow, 1));
    assert_eq!(delivered.count(), 4096);
}

#[test]
fn incomplete_sends_of_one_address_leave_room_for_others() {
    let responder = &mut create_responder();
    assert!((0..1000).all(|flow| !inject_send(responder, 1, flow, 2)));
    assert!(inject_send(responder, 2, 0, 1));
}
