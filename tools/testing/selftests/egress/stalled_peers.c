// SPDX-License-Identifier: GPL-2.0
/*
 * stalled_peers SOURCE SINK ud|uc|rc same|other COMMAND
 *
 * Addresses the 24 peers from 192.0.2.100 on, runs COMMAND to make them slow or unreachable, and
 * sends 256 KiB to each. A message to the live SINK must then arrive.
 *
 * With "same", one QP sends everything. With "other", each destination has its own QP.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "endpoint.h"

enum { PEER_COUNT = 24, FIRST_PEER = 100, MESSAGE_SIZE = 1024, ROUNDS = 4, PROBE_COUNT = 8 };

int main(int argc, char **argv)
{
	struct sender stalled[PEER_COUNT], live[PROBE_COUNT], receivers[PROBE_COUNT];
	int in_flight[PEER_COUNT] = {};
	struct endpoint source, sink;
	enum ibv_qp_type type;
	bool same_qp;

	CHECK(argc == 6);
	type = parse_qp_type(argv[3]);
	same_qp = !strcmp(argv[4], "same");
	open_endpoint(&source, argv[1]);
	open_endpoint(&sink, argv[2]);
	for (int i = 0; i < PEER_COUNT; i++) {
		union ibv_gid gid = source.gid;

		gid.raw[15] = FIRST_PEER + i;
		stalled[i] = same_qp && i ? stalled[0] : create_sender(&source, type, 0);
		set_destination(&stalled[i], gid, 77, 0);
	}
	for (int i = 0; i < PROBE_COUNT; i++) {
		live[i] = same_qp ? stalled[0] : create_sender(&source, type, 0);
		receivers[i] = create_sender(&sink, type, 0);
		connect_senders(&live[i], &receivers[i], 0);
		post_receive(&receivers[i]);
	}
	CHECK(!system(argv[5]));

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < PEER_COUNT; i++) {
			if (!same_qp)
				in_flight[i] -= poll_completions(&stalled[i]);
			for (; in_flight[i] < QUEUE_DEPTH; in_flight[i]++)
				post_send(&stalled[i], IBV_WR_SEND, MESSAGE_SIZE);
			if (same_qp) {
				wait_for_completions(&stalled[i], in_flight[i], "sends to a stalled peer");
				in_flight[i] = 0;
			}
		}
		usleep(20000);
	}
	for (int i = 0; i < PROBE_COUNT; i++) {
		post_send(&live[i], IBV_WR_SEND, MESSAGE_SIZE);
		wait_for_completions(&receivers[i], 1, "the message to the live peer");
	}
	return 0;
}
