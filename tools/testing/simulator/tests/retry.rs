// SPDX-License-Identifier: GPL-2.0

//! When RC sends again, and when it gives up.

mod common;

use common::*;
use simulator::*;
use soft_transport::{Counter, Operation, SendRequest, Service, Status};

/// A write of `len` bytes from node 0.
fn post_write(simulation: &mut Simulation, len: usize, signalled: bool) {
    let local = simulation.nodes[0].buffer(vec![1; len]);
    let remote = simulation.nodes[1].buffer(vec![0; len]);
    let write = request(Operation::Write(remote.into(), None), 1);
    simulation.nodes[0].post_request(SendRequest { signalled, ..write }, list_bytes(&[local]));
}

#[test]
fn a_silent_peer_gets_one_ack_timeout_more_than_the_retry_count() {
    for (timeout, retry_count) in [(14, 0), (14, 7), (17, 3), (1, 2)] {
        let mut simulation = pair(Service::Rc, |config| {
            (config.timeout, config.retry_count) = (timeout, retry_count);
        });
        simulation.network.conditions.loss = 1.0;
        post_write(&mut simulation, 5000, false);
        post_write(&mut simulation, 1, false);
        let expected = (4096 << timeout.max(14)) * (u64::from(retry_count) + 1);
        assert_eq!(simulation.finish(), expected);
        let sent = statuses(&simulation.nodes[0].host.sent);
        assert_eq!(sent, [Status::RetryExceeded, Status::Flushed]);
    }
}

#[test]
fn timeout_zero_waits_for_ever() {
    let mut simulation = pair(Service::Rc, |config| {
        (config.timeout, config.retry_count) = (0, 0)
    });
    simulation.network.conditions.loss = 1.0;
    post_write(&mut simulation, 5000, true);
    simulation.run_for(100_000 * MILLISECOND);
    simulation.network.conditions.loss = 0.0;
    simulation.finish();
    assert_eq!(statuses(&simulation.nodes[0].host.sent), [Status::Success]);
}

#[test]
fn rnr_retries_are_counted_and_wait_at_least_as_asked() {
    let delays = [
        (0, 655_360),
        (1, 10),
        (2, 20),
        (3, 30),
        (13, 960),
        (14, 1280),
        (31, 491_520),
    ];
    for ((timer, microseconds), retries) in delays.into_iter().zip([1, 6, 5, 4, 0, 3, 2]) {
        let mut simulation = pair(Service::Rc, |config| {
            (config.min_rnr_timer, config.rnr_retry) = (timer, retries);
        });
        simulation.nodes[0].post(SEND, &[]);
        let (retries, round_trip) = (u64::from(retries), 2 * Conditions::CLEAN.delay);
        let min_delay: u64 = microseconds * MICROSECOND;
        let get_delay = |index: u64| (min_delay << index).min(64 * MILLISECOND).max(min_delay);
        let expected = (0..retries).map(get_delay).sum::<u64>() + (retries + 1) * round_trip;
        assert_eq!(simulation.finish(), expected);
        assert_eq!(
            statuses(&simulation.nodes[0].host.sent),
            [Status::RnrRetryExceeded]
        );
        assert_eq!(
            simulation.nodes[1].host.counter(Counter::SentRnr),
            retries + 1
        );
    }
}

#[test]
fn rnr_retry_seven_outlasts_the_retry_count() {
    let mut simulation = pair(Service::Rc, |config| config.retry_count = 0);
    simulation.nodes[0].post(SEND, &[]);
    simulation.run_for(2000 * MILLISECOND);
    simulation.nodes[1].host.post_receive(&[]);
    simulation.finish();
    assert_eq!(statuses(&simulation.nodes[0].host.sent), [Status::Success]);
}

#[test]
fn unsignalled_work_is_retired_without_a_resend() {
    let mut simulation = pair(Service::Rc, |_| {});
    post_write(&mut simulation, 100, false);
    simulation.finish();
    assert_eq!(simulation.nodes[0].host.sent, []);
    assert_eq!(simulation.nodes[0].host.counter(Counter::Resent), 0);
}

#[test]
fn a_late_ack_does_not_shrink_the_window() {
    let mut simulation = pair(Service::Rc, |_| {});
    let initial = simulation.nodes[0].requester.window();
    post_write(&mut simulation, 1, false);
    post_write(&mut simulation, 1, true);
    simulation.network.conditions.delay = 10 * MILLISECOND;
    simulation.finish();
    assert_eq!(simulation.nodes[0].host.counter(Counter::Timeout), 1);
    assert!(simulation.nodes[0].requester.window() >= initial);
}

#[test]
fn a_congestion_mark_shrinks_the_window_without_a_resend() {
    let mut simulation = pair(Service::Rc, |_| {});
    let initial = simulation.nodes[0].requester.window();
    simulation.nodes[1].responder.congestion_experienced();
    post_write(&mut simulation, 1, true);
    simulation.finish();
    let sender = &simulation.nodes[0];
    assert_eq!(sender.host.counter(Counter::ReceivedCnp), 1);
    assert_eq!(sender.host.counter(Counter::Resent), 0);
    assert!(sender.requester.window() < initial);
}

#[test]
fn a_responder_that_stalls_is_sent_only_probes() {
    for operation in [|remote| Operation::Write(remote, None), Operation::Read] {
        let mut simulation = pair(Service::Rc, |_| {});
        let local = simulation.nodes[0].buffer(vec![1; 512 << 10]);
        let remote = simulation.nodes[1].buffer(vec![1; 512 << 10]);
        for _ in 0..16 {
            simulation.nodes[0].post(operation(remote.into()), &[local]);
        }
        simulation.run_until(|this| this.nodes[0].requester.window() > 600);
        // Everything that is sent from now on queues behind a long pause, in order.
        simulation.network.conditions.delay = 10 * MILLISECOND;
        simulation.finish();
        let host = &simulation.nodes[0].host;
        assert_eq!(statuses(&host.sent), [Status::Success; 16]);
        let timeouts = host.counter(Counter::Timeout);
        assert!((1..8).contains(&timeouts), "{timeouts} timeouts");
        assert!(host.counter(Counter::Resent) <= 2 * 64 * timeouts);
    }
}

#[test]
fn the_ack_timeout_starts_when_an_ack_is_requested() {
    let mut simulation = pair(Service::Rc, |config| config.retry_count = 0);
    // The round trip is just below the ACK timeout.
    simulation.network.conditions.delay = 30 * MILLISECOND;
    for _ in 0..3 {
        post_write(&mut simulation, 1, false);
        simulation.finish();
    }
    assert_eq!(simulation.nodes[0].host.sent, []);
}
